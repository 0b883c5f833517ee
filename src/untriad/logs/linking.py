"""Rows as transitions: each gets its next state, from its own columns or from the row after it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from untriad._base.arrays import Flags, Indices
from untriad._base.errors import InputError
from untriad.logs.log import Store
from untriad.logs.rows import Rows


@dataclass
class Marks:
    """What the file says of each transition. At a byte each, these stay in memory."""

    last: Flags  # of its episode
    terminated: Flags
    truncated: Flags
    known: Flags  # it has a next state
    guided: Flags  # it has the policy at the next state, or needs none
    gap: Flags  # its next state is not the next row's state
    source: Flags  # for each row of the table, whether it is a transition

    def episodes(self) -> tuple[Indices, Indices]:
        """The place of each episode's last row, and its length."""
        ends = np.flatnonzero(self.last)
        return ends, np.diff(ends, prepend=-1)

    def scattered(self, rows: Rows) -> bool:
        """Whether the rows are transitions in no order, so that nothing shows their episodes."""
        return "episode" not in rows.cells and int(np.count_nonzero(self.gap)) > max(1, len(self.gap) // 2)


def link(rows: Rows, one_step: bool) -> tuple[Store, Marks, Counter[str]]:
    """The transitions, their marks, and counts of the oddities that were met."""
    store, parts, counts = Store(), [], Counter[str]()
    previous = None
    blank = rows.has_blank_states()
    for block, overlaps in rows.blocks():
        size = len(block["place"]) - overlaps
        arrays, marks, acts = _link_block(rows, block, one_step, blank, size, counts)
        if "next_mask" in block and "mask" not in block:
            allowed = arrays["next_mask"] | (marks["last"] | marks["gap"])[:, None]
            arrays["mask"] = np.vstack((np.ones_like(allowed[0]) if previous is None else previous, allowed[:-1]))
            previous = allowed[size - 1]
        kept = slice(size) if acts[:size].all() else np.flatnonzero(acts[:size])
        store.append({name: array[kept] for name, array in arrays.items()})
        parts.append({name: array[kept] for name, array in marks.items()} | {"source": acts[:size]})
    if not store.n_rows:
        raise InputError(f"{rows.table.name} is empty: no row has an action that its mask allows.")
    return store, Marks(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]}), counts


def _after(array: np.ndarray) -> np.ndarray:
    return np.concatenate((array[1:], array[-1:]))


def _link_block(
    rows: Rows, block: dict[str, np.ndarray], one_step: bool, blank: bool, size: int, counts: Counter[str]
) -> tuple[dict[str, np.ndarray], dict[str, Flags], Flags]:
    states, idle, cells = block["state"], block["idle"], rows.cells
    actions = np.nan_to_num(block["action"][:, 0]).astype(np.int64)
    never = np.zeros(len(states), bool)
    terminated, truncated = block["terminated"], block["truncated"]

    def refuse(wrong: Flags, role: str, complaint: str) -> None:
        if wrong[:size].any():
            raise rows.table.error(block["place"][wrong.argmax()], cells[role][0].field.name, complaint)

    blocked = never
    if "mask" in block:
        blocked = (block["mask"] == 0).all(axis=1)
        forbidden = block["mask"][np.arange(len(actions)), actions] == 0
        refuse(forbidden & ~idle & ~blocked, "action", "the row's mask does not allow this action.")
        counts["blocked"] += int((blocked & ~idle)[:size].sum())
    acts = ~idle & ~blocked
    same = ~_after(block["boundary"]) & (not one_step)  # the next row may be of this episode
    same[-1] = False
    if "episode" in cells:
        refuse(idle & same & _after(acts), "action", "the action and reward are missing before the episode's end.")
    if one_step:
        refuse(idle, "action", "the action and reward are missing.")

    following, stateless = _after(states), _after(_empty(states))
    own, gap = never, never
    if "next_state" in block:
        given = block["next_state"]
        own = ~_empty(given)
        if blank:  # then an empty next state may be a state too, if the episode goes on
            own |= same & ~terminated & ~truncated & (stateless & _after(acts) | ("terminated" in cells))
        if "episode" not in cells:
            same &= own
        gap = same & own & _differ(rows, given, following)
        following = given if own.all() else np.where(own[:, None], given, following)
    declared = terminated
    # A closing row that holds only a state may carry the flag of the step that led to it.
    closed = same & ~gap & ~_after(acts)
    terminated = terminated | (closed & _after(terminated | blocked) & ~truncated) | one_step
    truncated = truncated | (closed & _after(truncated))
    linked = same & ~gap & np.where(closed, ~stateless, ~(terminated | truncated))
    known = own | linked
    following = following if known.all() else np.where(known[:, None], following, states)
    arrays = {"actions": actions, "rewards": block["reward"][:, 0]}
    arrays |= {"states": _label_gaps(rows, states), "next_states": _label_gaps(rows, following)}

    if "mask" in block or "next_mask" in block:
        allowed = np.full((len(states), len(rows.actions)), np.nan)
        if "mask" in block:
            arrays["mask"] = block["mask"] == 1
            allowed[linked] = _after(block["mask"])[linked]
        if "next_mask" in block:
            allowed = np.where(np.isnan(block["next_mask"]), allowed, block["next_mask"])
        stuck = (allowed == 0).all(axis=1)
        counts["stuck"] += int((stuck & acts & ~declared)[:size].sum())
        terminated = terminated | stuck
        arrays["next_mask"] = (allowed != 0) | stuck[:, None]
        arrays["masked"] = ~np.isnan(allowed).any(axis=1)
    if "propensity" in block:
        arrays["propensities"] = np.minimum(block["propensity"][:, 0], 1.0)
    guided = ~never
    if "policy" in block:
        guided = linked & ~np.isnan(_after(block["policy"])).any(axis=1)
        arrays["policy"] = block["policy"]
        arrays["next_policy"] = np.where(guided[:, None], _after(block["policy"]), block["policy"])

    flagged = terminated | truncated
    gap = gap & ~flagged
    last = ~same | ~_after(acts) | flagged | (gap & ("episode" not in cells))
    if "episode" in cells:
        for role, flag in (("terminated", declared), ("truncated", block["truncated"] & ~declared)):
            reopened = int((acts & flag & same & _after(acts))[:size].sum())
            counts.update({"reopened": reopened, f"reopened {role}": reopened})
    marks = {"last": last, "terminated": terminated, "truncated": truncated & ~terminated}
    return arrays, marks | {"known": known, "guided": guided, "gap": gap}, acts


def _empty(states: np.ndarray) -> Flags:
    empty = np.isnan(states[:, 0])
    return np.isnan(states).all(axis=1) if empty.any() else empty


def _label_gaps(rows: Rows, states: np.ndarray) -> np.ndarray:
    """In a category, a gap is the last label."""
    for j, count in rows.schema.categories.items():
        if (gaps := np.isnan(states[:, j])).any():
            states[gaps, j] = count - 1
    return states


def _differ(rows: Rows, one: np.ndarray, other: np.ndarray) -> Flags:
    """Measurements may differ by their rounding, as when only one of the two columns was single precision."""
    differ = np.zeros(len(one), bool)
    for i, (a, b) in enumerate(zip(one.T, other.T, strict=True)):  # a column at a time stays in the cache
        exact = rows.schema.columns[i].labels is not None or rows.cells["state"][i].whole
        unlike = np.flatnonzero(a != b)
        a, b = a[unlike], b[unlike]
        differ[unlike] |= (np.isnan(a) != np.isnan(b)) | (abs(a - b) > (0 if exact else 1e-6 * abs(b)))
    return differ
