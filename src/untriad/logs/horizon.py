"""Episodes that end at a fixed step. What is left to earn then depends on the step, so it belongs in the state."""

from dataclasses import dataclass

import numpy as np

from untriad._base.arrays import Flags, Floats, Indices
from untriad.logs.contradictions import unlikely
from untriad.logs.linking import Marks
from untriad.logs.log import Store, fingerprints
from untriad.logs.rows import Rows

_NEARLY_ALL = 0.95
_SAMPLE_CELLS = 2**19


@dataclass(frozen=True)
class Horizon:
    name: str  # of the column to add
    steps: Indices  # of each transition, from 0
    values: Floats  # the column's value at each step, and after the last
    length: int

    def extend(self, block: dict[str, np.ndarray], steps: Indices) -> None:
        for name, own in (("states", steps), ("next_states", steps + 1)):
            block[name] = np.column_stack((block[name], self.values[own]))


def find_horizon(rows: Rows, store: Store, marks: Marks) -> Horizon | None:
    """The step as a column, if episodes end at a fixed one that the state does not show."""
    ends, lengths = marks.episodes()
    ended = marks.terminated[ends]
    if marks.scattered(rows) or _fixed_end(lengths - 1, ended) is None:
        return None
    name, steps, values = _clock(rows, marks, ends, lengths)
    final = _fixed_end(steps[ends], ended)
    if final is None or _state_shows_it(store, marks, steps, final, bool((steps[ends][ended] == final).all())):
        return None
    return Horizon(name, steps, np.append(values, values[-1] + 1), final + 1)


def _fixed_end(lasts: Indices, ended: Flags) -> int | None:
    """The first step at which nearly all episodes that get so far end, far more than the steps before would suggest."""
    endings = np.bincount(lasts[ended], minlength=lasts.max() + 1)
    reached = np.cumsum(np.bincount(lasts)[::-1])[::-1]
    for step in np.flatnonzero(endings[1:] >= _NEARLY_ALL * reached[1:]) + 1:
        usual, recent = ((endings[a:step].sum() + 1) / (reached[a:step].sum() + 2) for a in (0, step - 1))
        # The longest episodes of any task all end, but only after their chance of ending has been rising.
        if recent < max(0.5, 1.25 * usual) and unlikely(endings[step], reached[step], max(usual, recent)):
            return int(step)
    return None


def _clock(rows: Rows, marks: Marks, ends: Indices, lengths: Indices) -> tuple[str, Indices, Floats]:
    """The log's own count of steps if it has one, which also places episodes that were joined late."""
    taken = {name.casefold() for name in (*rows.schema.names, *(field.name for field in rows.table.fields))}
    for cells in rows.cells.get("time", ()):
        if cells.numeric and cells.field.name not in rows.schema.names:
            times = rows.times()[marks.source]
            values = np.unique(times)
            if len(values) == lengths.max():
                return cells.field.name, np.searchsorted(values, times).astype(np.int32), values.astype(float)
    name = "step"
    while name in taken:
        name = f"episode_{name}"
    steps = np.arange(len(marks.last), dtype=np.int32) - np.repeat((ends - lengths + 1).astype(np.int32), lengths)
    return name, steps, np.arange(float(lengths.max()))


def _state_shows_it(store: Store, marks: Marks, steps: Indices, final: int, only_end: bool) -> bool:
    """Whether the state gives the step. If episodes also end earlier, it is enough that it explains the last ending."""
    random, size = np.random.default_rng(0), _SAMPLE_CELLS // (8 + store.pick("states", np.arange(1)).size)
    places = np.sort(random.choice(store.n_rows, min(size, store.n_rows), replace=False))
    states, steps = store.pick("states", places), steps[places]
    recurring = [j for j, column in enumerate(states.T) if 2 * len(np.unique(column)) <= len(column)]
    keys = [fingerprints(states[:, columns]) for columns in (*([j] for j in recurring), recurring)]
    if any(_gives(key, steps) for key in keys) or any(_follows(column, steps) for column in states.T):
        return True
    last = steps == final
    if only_end or not last.any():
        return False
    keys.append(fingerprints(np.column_stack((states[:, recurring], store.pick("actions", places)))))
    return any(_explains(key, last, ~marks.terminated[places]) for key in keys)


def _gives(keys: np.ndarray, steps: Indices) -> bool:
    """Whether each key comes at one step only, and recurs enough for that to mean something."""
    distinct, first, places = np.unique(keys, return_index=True, return_inverse=True)
    return 2 * len(distinct) <= len(keys) and bool((steps[first][places] == steps).all())


def _follows(column: Floats, steps: Indices) -> bool:
    """Whether a measurement, such as the time that is left, has a range of its own at each step."""
    changes = np.diff(steps[np.argsort(column)])
    return bool((changes >= 0).all() or (changes <= 0).all()) and len(np.unique(column)) >= len(np.unique(steps))


def _explains(keys: np.ndarray, last: Flags, going: Flags) -> bool:
    """Whether the keys of the last step recur, and all but never come in a row that goes on."""
    recur = 2 * len(np.unique(keys[last])) <= np.count_nonzero(last)
    return bool(recur and np.isin(keys[last], keys[going]).mean() <= 1 - _NEARLY_ALL)
