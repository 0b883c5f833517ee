"""Numbers for the distinct rows of a stream of arrays, at the cost of a hash and one look-up for each row."""

import numpy as np
from numpy.typing import NDArray

_BITS = 20  # of the table of recent rows
_EARLY = 2**13  # rows
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Numbering:
    def __init__(self) -> None:
        self._keys = np.zeros(0, np.uint64)  # by number
        self._order = np.zeros(0, np.intp)
        self._recent = np.zeros(2**_BITS, np.int32)

    def __call__(self, *columns: np.ndarray) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
        """Each row's number, and the rows that brought the new numbers, in the order of those."""
        keys = _hashes(*columns)
        early = self._number(keys[:_EARLY])[1]  # these mostly bring all that is new, and spare the rest a sort
        numbers, new = self._number(keys)
        return numbers, np.append(early, new)

    def _number(self, keys: NDArray[np.uint64]) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
        slots = (keys >> np.uint64(64 - _BITS)).astype(np.intp)
        numbers = self._recent.take(slots)
        missed = np.flatnonzero(self._keys.take(numbers) != keys) if len(self._keys) else np.arange(len(keys))
        if not len(missed):
            return numbers, missed
        distinct, first, back = np.unique(keys[missed], return_index=True, return_inverse=True)
        new = ~np.isin(distinct, self._keys, assume_unique=True)
        if new.any():
            self._keys = np.append(self._keys, distinct[new])
            self._order = np.argsort(self._keys, kind="stable")
        found = self._order[np.searchsorted(self._keys, distinct, sorter=self._order)]
        numbers[missed], self._recent[slots[missed[first]]] = found[back], found
        return numbers, missed[first[new]]


def _hashes(*tables: np.ndarray) -> NDArray[np.uint64]:
    keys = np.zeros(len(tables[0]), np.uint64)
    for table in tables:
        for column in table.T:
            keys ^= (column + 0.0).view(np.uint64)  # the sum makes −0 and 0 one state
            for _ in range(2):
                keys ^= keys >> np.uint64(32)
                keys *= _ODD
    return keys
