"""How a log was understood, in words."""

from collections import Counter

from untriad.logs.horizon import Horizon
from untriad.logs.log import counted
from untriad.logs.roles import USUAL, inverted
from untriad.logs.rows import Rows
from untriad.logs.tables import Field

_FIRST = ("reward", "next_state")
_LABELS = {"first": "first row", "last": "last row", "policy_column": "policy"}


def summary(
    rows: Rows, roles: dict[str, list[Field]], horizon: Horizon | None, counts: Counter[str]
) -> tuple[str, ...]:
    size, episodes, ended = counts["transitions"], counts["episodes"], counts["ended"]
    actions = ", ".join(map(repr, rows.actions[:6])) + (", …" if len(rows.actions) > 6 else "")
    others = [
        f"{_LABELS.get(role, role.replace('_', ' '))} {_names(roles.get(role) or [c.field for c in rows.cells[role]])}"
        + (" (inverted)" if role == "terminated" and inverted(roles[role][0]) else "")
        for role in dict.fromkeys((*_FIRST, *USUAL))
        if role in rows.cells and role not in ("state", "action")
    ]
    lines = [
        f"{counted(size, 'transition')} in {counted(episodes, 'episode')}: "
        f"{ended:,} ended, {episodes - ended:,} cut off.",
        f"State: {_state(rows, roles)}.",
        f"Action: {_names(roles['action'])}, with {counted(len(rows.actions), 'value')}: {actions}",
        f"Other columns: {'; '.join(others)}.",
    ]
    if "state" in roles and rows.cells["state"][0].whole and len(rows.schema.numeric) == len(rows.schema.columns) == 1:
        lines.append("The states are whole numbers that hardly repeat, so they are taken as amounts, not as ids.")
    if horizon:
        lines.append(
            f"Episodes end after {horizon.length:,} steps, so the step is a part of the state: {horizon.name!r}, from "
            f"{horizon.values[0]:.10g} to {horizon.values[horizon.length - 1]:.10g}."
        )
    if "next_state" not in roles and size > episodes:
        lines.append("The next state is the state of the episode's next row.")
    if cut := counts["dropped"] - counts["matched"]:
        lacking = "next state, or no policy there" if "policy_column" in roles else "next state"
        lines.append(f"Left out: {counted(cut, 'row')} with no {lacking}, where an episode was cut off.")
    if counts["matched"]:
        lines.append(
            f"Left out with them, so that endings seem no likelier than they are: {counted(counts['matched'], 'row')} "
            "where an episode ended at the same step."
        )
    if counts["stuck"]:
        lines.append(f"Terminal, as the next state allows no action: {counted(counts['stuck'], 'row')}.")
    return (*lines, *dict.fromkeys(rows.table.origin.notes))


def _names(fields: list[Field]) -> str:
    names = [repr(field.name) for field in fields]
    return ", ".join(names) if len(names) <= 4 else f"{names[0]} … {names[-1]}"


def _state(rows: Rows, roles: dict[str, list[Field]]) -> str:
    if "state" not in roles:
        return "none, so all rows share one"
    numbers, categories = len(rows.schema.numeric), list(rows.schema.categories.values())
    if len(categories) == 1 and not numbers:
        return f"{_names(roles['state'])}, as {counted(categories[0], 'id')}"
    kinds = [counted(numbers, "number"), counted(len(categories), "categorical column")]
    return f"{_names(roles['state'])}, as {' and '.join(kind for kind in kinds if kind[0] != '0')}"


def warnings(rows: Rows, counts: Counter[str]) -> tuple[str, ...]:
    flags = [rows.cells[role][0].field.name for role in ("terminated", "truncated") if counts[f"reopened {role}"]]
    texts = {
        "blocked": "Left out, rewards included: {} whose mask allows no action, which makes the state terminal.",
        "reopened": "An episode goes on after its end flag, {flags}, in {}; what follows counts as a new episode. If "
        "the flag is the wrong column, name the right one with --terminated; if the rows are padding, remove them.",
        "unmasked": "The actions allowed in the next state are unknown in {}, so all count. See --next-mask.",
    }
    named = " or ".join(map(repr, flags))
    oddities = [text.format(counted(counts[key], "row"), flags=named) for key, text in texts.items() if counts[key]]
    return (*dict.fromkeys(rows.warnings), *oddities)
