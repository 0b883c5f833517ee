"""The distinct rows of arrays of floats: sorted, or numbered as they come."""

import sys
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from untriad._base.arrays import Floats
from untriad._base.compiling import compiled
from untriad._base.interrupts import no_lost_interrupts

Numbers = NDArray[np.int32]

_FEW = 1_000_000  # rows that a dict numbers in less time than the compiler takes to load


def distinct_rows(rows: Floats) -> Floats:
    """As np.unique along axis 0, which is ten times slower. NaN equals NaN."""
    if not rows.size:
        return rows[:1]
    if rows.shape[1] == 1:
        return np.unique(rows)[:, None]
    ordered = rows[np.lexsort(rows.T[::-1])]
    differ = (ordered[1:] != ordered[:-1]) & ~(np.isnan(ordered[1:]) & np.isnan(ordered[:-1]))
    return ordered[np.append(True, differ.any(axis=1))]


class RowIndex:
    """A hash table that numbers rows of `width` finite numbers or NaN from 0, in the order in which they first come."""

    def __init__(self, width: int) -> None:
        self.size = 0
        self._rows, self._slots = np.empty((0, width)), np.full(1, -1, np.int32)
        self._dict: dict[bytes, int] | None = {}  # which stands in for the slots, until the compiler is worth loading
        self._work = 0

    @cached_property
    def _loop(self) -> Callable[..., bool]:
        """The slots are filled when it is first needed."""
        loop, self._dict = compiled(_look_up), None
        with no_lost_interrupts():
            loop(self.rows.flatten(), self._rows, self._slots, 0, np.empty(self.size, np.int32))
        return loop

    @property
    def rows(self) -> Floats:
        return self._rows[: self.size]

    def add(self, rows: Floats) -> tuple[Numbers, NDArray[np.intp]]:
        """Each row's number, and the place in `rows` where each new number first stands."""
        known = self.rows
        if len(known) + len(rows) > len(self._rows):
            room = 2 * len(known) + len(rows)
            self._rows, self._slots = np.empty((room, known.shape[1])), np.full(2 << room.bit_length(), -1, np.int32)
            self._rows[: len(known)] = known
            if self._dict is None:
                self._numbers(known, 0)
        numbers = self._numbers(rows, len(known))
        highest = np.maximum.accumulate(numbers)
        self.size = max(self.size, int(highest[-1:].max(initial=-1)) + 1)
        return numbers, np.searchsorted(highest, np.arange(len(known), self.size))

    def find(self, rows: Floats) -> Numbers:
        """Each row's number, or -1."""
        return self._numbers(rows, -1)

    def find_one(self, row: Floats) -> Numbers | None:
        """`find` for one flat row, at the least cost. None if it is not `width` finite numbers."""
        found = np.empty(1, np.int32)
        return found if self._loop(row, self._rows, self._slots, -1, found) else None

    def _numbers(self, rows: Floats, free: int) -> Numbers:
        found, flat = np.empty(len(rows), np.int32), np.asarray(rows, np.float64).ravel()
        self._work += len(rows)
        if self._dict is not None and self._work <= _FEW and len(flat) and "numba" not in sys.modules:
            valid = self._by_dict(self._dict, flat, free, found)
        else:
            with no_lost_interrupts():
                valid = not len(rows) or self._loop(flat, self._rows, self._slots, free, found)
        if not valid:
            raise ValueError(f"Rows must hold {self._rows.shape[1]} finite numbers.")
        return found

    def _by_dict(self, known: dict[bytes, int], flat: Floats, free: int, found: Numbers) -> bool:
        """As `_look_up`."""
        width = self._rows.shape[1]
        if len(flat) != len(found) * width or np.isinf(flat).any():
            return False
        rows = flat.reshape(-1, width) + 0.0
        rows[np.isnan(rows)] = np.nan  # gaps are all alike, whatever their bits
        keys = rows.view(f"V{8 * width}").ravel().tolist()
        if free < 0:
            found[:] = [known.get(key, -1) for key in keys]
        else:
            found[:] = [known.setdefault(key, len(known)) for key in keys]
            self._rows[found] = rows
        return True


def _look_up(flat: Floats, known: Floats, slots: Numbers, free: int, found: Numbers) -> bool:
    """Open addressing. `slots` is a power of two long and at most half full, so every search ends.

    New rows get the numbers from `free` on, unless that is -1.
    """
    width, last = known.shape[1], np.uint64(len(slots) - 1)
    if len(flat) != len(found) * width:
        return False
    for row in range(len(found)):
        code = np.uint64(0)
        for j in range(width):
            value = flat[row * width + j] + 0.0  # -0.0 becomes 0.0
            if np.isinf(value):
                return False
            code ^= np.float64(np.inf if np.isnan(value) else value).view(np.uint64)  # NaN has many bit patterns
            for _ in range(2):  # whole numbers differ only in their high bits
                code = (code ^ (code >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        slot = (code >> np.uint64(32)) & last
        while slots[slot] >= 0:
            j = 0
            while j < width:
                mine, theirs = flat[row * width + j], known[slots[slot], j]
                if mine != theirs and not (np.isnan(mine) and np.isnan(theirs)):
                    break
                j += 1
            if j == width:
                break
            slot = (slot + np.uint64(1)) & last
        if free >= 0 and slots[slot] < 0:
            for j in range(width):
                known[free, j] = flat[row * width + j] + 0.0
            slots[slot] = free
            free += 1
        found[row] = slots[slot]
    return True
