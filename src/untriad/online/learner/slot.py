"""The quick ways for one row: a slot that is filled in a fraction of the time of the general checks, and its values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, csr_matrix

from untriad._base.arrays import Floats
from untriad.algorithms import Algorithm
from untriad.engine.sources.stream import NO_FLAGS, Stream, next_rows_of
from untriad.engine.stores import dense, sparse
from untriad.engine.stores.sparse import sparse_rows

_NUMBERS = (float, int, np.float64, np.float32, np.int64)
_FLAGS = (bool, np.bool_, type(None))
_CSR = (csr_array, csr_matrix)
_LARGEST = 1e30  # well within single precision, in which a reward may be compared with it


class Slot:
    """For transitions whose x and next_x have these `shapes`. `scratch` is a vector of zeros as wide as they are."""

    def __init__(self, algorithm: Algorithm, scratch: Floats, shapes: tuple[Any, Any], n_next: int, store: Any) -> None:
        self.shapes, self.store = shapes, store
        # A sparse vector has no rows to read.
        self._kinds = (np.ndarray,) if store is dense else _CSR if len(shapes[0]) == len(shapes[1]) == 2 else ()
        self._ratios, self._scratch = algorithm.state_values, scratch
        self.rows: Any = None
        self.next_rows: Any = None
        if store is dense:
            self._x, self._next_x = np.zeros((1, len(scratch))), np.zeros((n_next, len(scratch)))
            self.rows, self.next_rows = dense.as_rows(self._x), dense.as_rows(self._next_x)
        terminated, truncated = np.zeros(1, np.uint8), np.zeros(1, np.uint8)
        self._columns = np.zeros(1), np.ones(1), terminated, truncated, NO_FLAGS, n_next
        self._unrolled = next_rows_of(algorithm.control)

    def fill(self, step: int, arguments: tuple[Any, ...]) -> Stream | None:
        """The source for this transition, or None unless it is plainly well formed. The kernel checks dense values."""
        x, reward, next_x, terminated, truncated, rho = arguments
        if not (
            type(x) in self._kinds
            and type(next_x) in self._kinds
            and (x.shape, next_x.shape) == self.shapes
            and x.dtype.kind in "fiub"
            and next_x.dtype.kind in "fiub"
            and type(reward) in _NUMBERS
            and abs(reward) <= _LARGEST
            and type(terminated) in _FLAGS
            and type(truncated) in _FLAGS
            and (rho is None or (self._ratios and type(rho) in _NUMBERS and 0 <= rho <= _LARGEST))
        ):
            return None
        if self.store is sparse:
            self.rows, self.next_rows = sparse_rows("x", x, self._scratch), sparse_rows("next_x", next_x, self._scratch)
        else:
            self._x[:], self._next_x[:] = x, next_x
        columns = self._columns
        columns[0][0], columns[1][0] = reward, 1.0 if rho is None else rho
        columns[2][0], columns[3][0] = bool(terminated), bool(truncated)
        return Stream(*columns, step, self._unrolled)


def target_values(
    vectors: Floats, size: int, b: float, c: float, indices: NDArray[np.int32], values: Floats, out: Floats
) -> bool:
    """θ = b·V + c·U, with U[j] and V[j] side by side. False if the lengths differ or an index is out of range."""
    count, rows = len(out), size // len(out)
    if len(indices) != len(values):
        return False
    for j in indices:
        if not 0 <= j < rows:
            return False
    for action in range(count):
        u = v = 0.0
        for k in range(len(indices)):
            place = np.uint64(2 * (np.int64(indices[k]) * count + action))
            u += values[k] * vectors[0, place]
            v += values[k] * vectors[0, place + np.uint64(1)]
        out[action] = b * v + c * u
    return True
