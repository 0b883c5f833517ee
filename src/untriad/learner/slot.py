"""Room for one dense transition. Filling it takes a fraction of the time of checking arguments in general."""

from typing import Any

import numpy as np

from untriad.algorithms import Algorithm
from untriad.engine import dense
from untriad.engine.stream import NO_FLAGS, Stream, next_rows_of

_NUMBERS = (float, int, np.float64, np.float32, np.int64)
_FLAGS = (bool, np.bool_, type(None))


class Slot:
    def __init__(self, algorithm: Algorithm, size: int, n_next: int) -> None:
        self._x, self._next_x = np.zeros((1, size)), np.zeros((n_next, size))
        self._shapes = (size,), (n_next, size) if algorithm.control else (size,)
        self.n_next = n_next
        self._ratios = algorithm.state_values
        self.rows, self.next_rows = dense.as_rows(self._x), dense.as_rows(self._next_x)
        terminated, truncated = np.zeros(1, np.uint8), np.zeros(1, np.uint8)
        self._columns = np.zeros(1), np.ones(1), terminated, truncated, NO_FLAGS, n_next
        self._unrolled = next_rows_of(algorithm.control)

    def fill(
        self, step: int, x: Any, reward: Any, next_x: Any, terminated: Any, truncated: Any, rho: Any
    ) -> Stream | None:
        """The source for this transition, or None unless it is plainly well formed. The kernel checks its values."""
        if not (
            type(x) is type(next_x) is np.ndarray
            and (x.shape, next_x.shape) == self._shapes
            and x.dtype.kind == next_x.dtype.kind == "f"
            and type(reward) in _NUMBERS
            and type(terminated) in _FLAGS
            and type(truncated) in _FLAGS
            and (rho is None or (self._ratios and type(rho) in _NUMBERS))
        ):
            return None
        columns = self._columns
        self._x[0], self._next_x[:] = x, next_x
        columns[0][0], columns[1][0] = reward, 1.0 if rho is None else rho
        columns[2][0], columns[3][0] = bool(terminated), bool(truncated)
        return Stream(*columns, step, self._unrolled)
