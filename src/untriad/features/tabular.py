"""One feature for each distinct state."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from untriad._base.arrays import Floats, Matrix
from untriad._base.compiling import compiled
from untriad._base.errors import InputError
from untriad._base.interrupts import no_lost_interrupts
from untriad.features.base import FeatureMap, checked, checked_states, one_hot
from untriad.features.schema import Schema

_MAX_ENTRIES = 2**27


@dataclass(eq=False, repr=False)
class Tabular(FeatureMap):
    """Feature i is 1 in `states[i]`. Any other state is the average of them all."""

    kind: ClassVar[str] = "tabular"
    states: Floats

    def __post_init__(self) -> None:
        self.states = checked_states(self.schema, checked("states", self.states, (None, None))) + 0.0
        if not self.states.size and len(self.states) != 1:
            raise InputError("A table needs at least one state, and its states must all differ.")
        self._slots = np.full(2 ** (2 * self.size).bit_length(), -1, np.int32)
        self._loop = compiled(_look_up)
        if (self._find(self.states, insert=True) != np.arange(self.size)).any():
            raise InputError("The states of a table must all differ.")

    @staticmethod
    def fit(schema: Schema, sample: Floats) -> "Tabular":
        """The distinct rows of `sample`, sorted."""
        return Tabular(schema, distinct_rows(sample))

    @property
    def size(self) -> int:
        return len(self.states)

    def indices(self, encoded: Floats) -> NDArray[np.int32]:
        """Each encoded state's feature, or -1 for a state that is not in the table."""
        return self._find(checked_states(self.schema, encoded), insert=False)

    def active(self, state: Any) -> NDArray[np.int32]:
        """`indices` for one encoded state of k numbers, at the least cost: an array of one index."""
        found = np.empty(1, np.int32)
        if not self._loop(np.asarray(state, np.float64).ravel(), self.states, self._slots, False, found):
            raise InputError(f"A state must be {len(self.schema.columns)} finite numbers, not {state!r}.")
        return found

    def apply(self, encoded: Floats, weights: Floats) -> Floats:
        found = self.indices(encoded)
        result = weights[found]
        if (new := found < 0).any():
            result[new] = weights.mean(axis=0)
        return result

    def _transform(self, encoded: Floats) -> Matrix:
        found = self._find(encoded, insert=False)
        if (new := int((found < 0).sum())) * self.size > _MAX_ENTRIES:
            raise InputError(f"{new:,} states are not among the table's {self.size:,}. Fit the features to them all.")
        return one_hot(found, np.broadcast_to(1 / self.size, self.size))

    def _find(self, encoded: Floats, *, insert: bool) -> NDArray[np.int32]:
        found = np.empty(len(encoded), np.int32)
        with no_lost_interrupts():
            self._loop(encoded.ravel(), self.states, self._slots, insert, found)
        return found


def distinct_rows(rows: Floats) -> Floats:
    if not rows.size:
        return rows[:1]
    ordered = rows[np.lexsort(rows.T[::-1])]  # several times faster than np.unique along an axis
    return ordered[np.append(True, (ordered[1:] != ordered[:-1]).any(axis=1))]


def _look_up(flat: Floats, states: Floats, slots: NDArray[np.int32], insert: bool, found: NDArray[np.int32]) -> bool:
    """Open addressing. `slots` is a power of two long and at most half full, so every search ends."""
    width, last = states.shape[1], np.uint64(len(slots) - 1)
    if len(flat) != len(found) * width:
        return False
    for row in range(len(found)):
        code = np.uint64(0)
        for j in range(width):
            value = flat[row * width + j] + 0.0  # -0.0 becomes 0.0
            if not np.isfinite(value):
                return False
            code ^= np.float64(value).view(np.uint64)
            for _ in range(2):  # whole numbers differ only in their high bits
                code = (code ^ (code >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        slot = (code >> np.uint64(32)) & last
        while slots[slot] >= 0:
            j = 0
            while j < width and states[slots[slot], j] == flat[row * width + j]:
                j += 1
            if j == width:
                break
            slot = (slot + np.uint64(1)) & last
        if insert and slots[slot] < 0:
            slots[slot] = row
        found[row] = slots[slot]
    return True
