"""Each action's own weights: x(s, a) is φ(s) in the columns of action a, and 0 elsewhere."""

import sys
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from untriad._base.arrays import Floats, Indices
from untriad._base.compiling import compiled

_FEW = 50_000  # entries that Python copies in less time than the compiler takes to load


@dataclass(frozen=True)
class ActionLayout:
    """Feature j of action a has column a·p + j, as in problem files.

    If `interleaved` it has j·A + a, as in a model's p×A table, so that one cache line holds a feature's actions.
    """

    n_features: int
    n_actions: int
    interleaved: bool = False

    @property
    def size(self) -> int:
        return self.n_features * self.n_actions

    def pairs(
        self, features: tuple[Floats, Indices, Indices], states: Indices | None = None, actions: Indices | None = None
    ) -> sparse.csr_array:
        """x(s, a) for each of `actions` in `states`, which are rows of `features`: the CSR arrays of φ.

        Without `states`, there is one action for each row. Without either, row s·A + a holds x(s, a) for every pair.
        """
        data, indices, bounds = features
        states = np.arange(len(bounds) - 1) if states is None else states
        if actions is None:
            states, actions = np.divmod(np.arange(len(states) * self.n_actions), self.n_actions)
        starts = np.zeros(len(states) + 1, np.int32)
        np.cumsum((bounds[1:] - bounds[:-1])[states], out=starts[1:])
        stride, offsets = (self.n_actions, actions) if self.interleaved else (1, actions * self.n_features)
        loop = compiled(_copy) if "numba" in sys.modules or starts[-1] > _FEW else _copy
        copies = loop(data, indices, bounds[states], starts, stride, offsets)
        return sparse.csr_array((*copies, starts), shape=(len(states), self.size))

    def table(self, weights: Floats) -> Floats:
        """The weights as a model holds them, p×A."""
        return weights.reshape(-1, self.n_actions) if self.interleaved else weights.reshape(self.n_actions, -1).T


def expected(pairs: sparse.csr_array, chances: Floats, bounds: Indices) -> sparse.csr_array:
    """Σ π(a|s)·x(s, a) for each state. Its pairs, and their `chances`, lie between two neighbouring `bounds`."""
    data = pairs.data * chances.repeat(np.diff(pairs.indptr))
    return sparse.csr_array((data, pairs.indices, pairs.indptr[bounds]), shape=(len(bounds) - 1, pairs.shape[1]))


def _copy(
    data: Floats, indices: Indices, sources: Indices, starts: Indices, stride: int, offsets: Indices
) -> tuple[Floats, Indices]:
    copies, columns = np.empty(starts[-1]), np.empty(starts[-1], np.int32)
    for row in range(len(sources)):
        for k in range(starts[row + 1] - starts[row]):
            to, of = np.uint64(starts[row] + k), np.uint64(sources[row] + k)  # which spares the test for a negative
            copies[to], columns[to] = data[of], indices[of] * stride + offsets[row]
    return copies, columns
