"""From what the user brings to a Log."""

from collections import Counter
from typing import Any

import numpy as np

from untriad._base.arrays import Flags
from untriad._base.errors import InputError, whole
from untriad.logs.datasets import minari_columns
from untriad.logs.endings import counted, settle_ends
from untriad.logs.linking import Marks, link
from untriad.logs.log import Log, Store
from untriad.logs.roles import USUAL, find_roles, inverted
from untriad.logs.rows import Rows
from untriad.logs.tables import Field, open_table

_MASK_CELLS = 2**26


def read_log(
    source: Any = None,
    *,
    state: Any = None,
    action: Any = None,
    reward: Any = None,
    next_state: Any = None,
    episode: Any = None,
    time: Any = None,
    terminated: Any = None,
    truncated: Any = None,
    mask: Any = None,
    next_mask: Any = None,
    propensity: Any = None,
    policy_column: Any = None,
    time_limit: int | None = None,
    one_step: bool = False,
) -> Log:
    """Read a log of decisions from a file, a folder, a data frame, a dict of arrays or a Minari data set.

    The keywords name columns whose names are not the usual ones; `state` and `next_state` take several, or a prefix.
    Without a source they are the arrays themselves. `policy_column` holds the actions or probabilities of a policy to
    evaluate, and `propensity` the probability with which the logged action was taken. Episodes of `time_limit` steps
    were cut off, and shorter ones ended. With `one_step`, each row is a whole episode.

    >>> read_log(state=["a", "b"], action=[0, 1], reward=[0, 1], terminated=[False, True]).n_episodes
    1
    """
    named = {role: value for role, value in locals().items() if role in USUAL and value is not None}
    if isinstance(source, Log):
        if named or time_limit is not None or one_step:
            raise InputError("This log has been read already. Give the log options to the call that reads it.")
        return source
    if time_limit is not None:
        time_limit = whole("--time-limit", time_limit)
        if one_step:
            raise InputError("Give --time-limit or --one-step, not both.")
    if source is None:
        if not named:
            raise InputError("Give a path, a data frame, a dict of arrays, or arrays as state=, action= and reward=.")
        source, named = named, {role: role for role in named}
    with open_table(minari_columns(source) or source, "the log") as table:
        roles = find_roles(table, named, one_step)
        rows = Rows(table, roles, named)
        linked, marks, counts = link(rows, one_step)
    warnings = [] if one_step else settle_ends(rows, linked, marks, time_limit)
    kept = marks.terminated | (marks.known & marks.guided)
    if not kept.any():
        lacking = "the policy at its next state" if marks.known.any() else "a next state"
        raise InputError(f"{table.name}: no row has {lacking}. If each row is a whole episode, give --one-step.")
    store, episodes = _assemble(rows, linked, marks, kept, counts)
    summary = _summary(rows, roles, store.n_rows, episodes, int(marks.terminated.sum()), counts)
    return Log(
        table.name, rows.schema, rows.actions, episodes, summary, (*rows.warnings, *warnings, *_oddities(counts)), store
    )


def _assemble(rows: Rows, linked: Store, marks: Marks, kept: Flags, counts: Counter[str]) -> tuple[Store, int]:
    """The transitions that can be learned from, with their episodes numbered."""
    counts["dropped"] = int(np.count_nonzero(~kept))
    terminated, last = marks.terminated[kept], marks.last
    if counts["dropped"]:
        before = (np.cumsum(last, dtype=np.int32) - last)[kept]
        last = np.append(before[1:] != before[:-1], True)
    first = np.append(True, last[:-1])
    masks = _masks_by_state(rows, linked)
    store, read, episodes = Store(), 0, 0
    # With no row to leave out, most arrays are final already.
    final = set() if counts["dropped"] else linked.names - {"actions", "masked", "next_mask"}
    changing = linked.names - final | (set() if masks is None else {"next_states"})
    for block in linked.blocks(None, *changing):
        chosen = kept[read : read + len(block["actions"])]
        read += len(chosen)
        if not chosen.all():
            block = {name: array[chosen] for name, array in block.items()}
        span = slice(store.n_rows, store.n_rows + len(block["actions"]))
        if "masked" in block:
            unknown = ~block.pop("masked") & ~terminated[span]
            if masks is None:
                counts["unmasked"] += int(np.count_nonzero(unknown))
            else:
                block["next_mask"][unknown] = masks[block["next_states"][unknown, 0].astype(np.intp)]
        block |= {"terminated": terminated[span], "truncated": last[span] & ~terminated[span], "first": first[span]}
        block["episode"] = episodes - 1 + np.cumsum(first[span], dtype=np.int64)
        episodes += int(np.count_nonzero(first[span]))
        store.append({name: array for name, array in block.items() if name not in final})
    if final:
        store.adopt(linked, final)
    return store, episodes


def _masks_by_state(rows: Rows, linked: Store) -> Flags | None:
    """Where states are ids, the actions that any row allows in each; all of them in a state that is never acted in."""
    labels = rows.schema.columns[0].labels
    if (
        "mask" not in rows.cells
        or len(rows.schema.columns) > 1
        or not labels
        or len(labels) * len(rows.actions) > _MASK_CELLS
    ):
        return None
    masks = np.zeros((len(labels), len(rows.actions)), bool)
    for block in linked.blocks(None, "states", "mask"):
        places, actions = np.nonzero(block["mask"])
        masks[block["states"][places, 0].astype(np.intp), actions] = True
    return masks | ~masks.any(axis=1, keepdims=True)


def _names(fields: list[Field]) -> str:
    names = [repr(field.name) for field in fields]
    return ", ".join(names) if len(names) <= 4 else f"{names[0]} … {names[-1]}"


def _summary(
    rows: Rows, roles: dict[str, list[Field]], size: int, episodes: int, ended: int, counts: Counter[str]
) -> tuple[str, ...]:
    columns = rows.schema.columns
    categories = sum(column.labels is not None for column in columns)
    if "state" not in roles:
        state = "none, so all rows share one"
    elif categories == len(columns) == 1:
        state = f"{_names(roles['state'])}, as {counted(len(columns[0].labels or ()), 'id')}"
    else:
        kinds = [counted(len(columns) - categories, "number"), counted(categories, "categorical column")]
        state = f"{_names(roles['state'])}, as {' and '.join(kind for kind in kinds if kind[0] != '0')}"
    actions = ", ".join(map(repr, rows.actions[:6])) + (", …" if len(rows.actions) > 6 else "")
    others = [
        f"{role.removesuffix('_column').replace('_', ' ')} {_names(fields)}"
        + (" (inverted)" if role == "terminated" and inverted(fields[0]) else "")
        for role in (
            "reward",
            "next_state",
            "episode",
            "time",
            "terminated",
            "truncated",
            "mask",
            "next_mask",
            "propensity",
            "policy_column",
        )
        if (fields := roles.get(role))
    ]
    lines = [
        f"{counted(size, 'transition')} in {counted(episodes, 'episode')}: "
        f"{ended:,} ended, {episodes - ended:,} cut off.",
        f"State: {state}.",
        f"Action: {_names(roles['action'])}, with {counted(len(rows.actions), 'value')}: {actions}",
        f"Other columns: {'; '.join(others)}.",
    ]
    if "state" in roles and rows.cells["state"][0].whole and len(columns) == 1 and not categories:
        lines.append("The states are whole numbers that hardly repeat, so they are taken as amounts, not as ids.")
    if "next_state" not in roles and size > episodes:
        lines.append("The next state is the state of the episode's next row.")
    if counts["dropped"]:
        lacking = "next state, or no policy there" if "policy_column" in roles else "next state"
        lines.append(f"Left out: {counted(counts['dropped'], 'row')} with no {lacking}, where an episode was cut off.")
    if counts["stuck"]:
        lines.append(f"Terminal, as the next state allows no action: {counted(counts['stuck'], 'row')}.")
    return (*lines, *rows.notes)


def _oddities(counts: Counter[str]) -> list[str]:
    texts = {
        "blocked": "Left out, rewards included: {} whose mask allows no action, which makes the state terminal.",
        "reopened": "An episode goes on after its end flag in {}; what follows counts as a new episode. If the flag "
        "is the wrong column, name the right one with --terminated; if the rows are padding, remove them.",
        "unmasked": "The actions allowed in the next state are unknown in {}, so all count. See --next-mask.",
    }
    return [text.format(counted(counts[key], "row")) for key, text in texts.items() if counts[key]]
