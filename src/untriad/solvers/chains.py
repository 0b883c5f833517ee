"""The values of a Markov chain, however slowly it mixes.

A Krylov solve needs at least as many steps as the chain takes to be crossed, and the factors of a chain that is crossed
quickly fill in. So each method is good just where the other is not, and a chain is factored once a plain solve stalls.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import spilu

from untriad._base.arrays import Floats
from untriad.solvers import krylov
from untriad.solvers.operators import Operator

# A plain solve goes on while so many steps leave no more than this share of the residual.
_BRISK, _PATIENT = (20, 0.03), (60, 0.5)
_SMALL = 128  # states, up to which a dense solve is the quickest
_WIDE = 1000  # the bandwidth past which factors may take far longer than a patient solve
_FILL = 40  # the factors' entries for each of the chain's, past which the smallest are dropped
_SHIFT = 1e-10  # which gives factors to a chain that never ends
_REFINEMENTS, _ROUNDING = 4, 1e-14


@dataclass
class Mixing:
    """What the chains of one task have shown so far, so that only the first of them tries a plain solve in vain."""

    slow: bool = False
    fill: float = 0.0  # the entries of the last factors, for each of their chain's


class Chain(Operator):
    """`v = earned + (moves + left·rightᵀ)·v`. The sparse `moves` hold the discount; the two others have few columns."""

    def __init__(
        self, moves: sparse.csr_array, left: Floats, right: Floats, earned: Floats, values: Floats, mixing: Mixing
    ) -> None:
        self._moves, self._left, self._right, self._earned = moves, left, right, earned
        self.weights, self._mixing = values, mixing

    @property
    def rewards(self) -> Floats:
        return self._earned

    def gram(self, weights: Floats) -> Floats:
        return weights

    def cross(self, weights: Floats) -> Floats:
        return self._moves @ weights + self._left @ (weights @ self._right)

    def regress(self, sums: Floats) -> Floats:
        return sums

    def solve(self, apply: krylov.Map, right: Floats, accuracy: float) -> krylov.Solved:
        return self._solve(apply, right, accuracy, "T")

    def visits(self, starts: Floats, accuracy: float) -> krylov.Solved:
        """The transposed system: the discounted visits to each state."""
        back = self._moves.T
        return self._solve(lambda each: each - back @ each - self._right @ (each @ self._left), starts, accuracy, "N")

    @cached_property
    def _factors(self) -> Any:
        """Of the transpose, which is by columns as it stands. Its diagonal dominates, so it needs no pivoting."""
        matrix = ((1 + _SHIFT) * sparse.eye_array(len(self.weights), format="csr") - self._moves).T
        factors = spilu(matrix, 0.0, _FILL, diag_pivot_thresh=0.0, relax=1, panel_size=1)
        self._mixing.fill = factors.nnz / matrix.nnz
        return factors

    @cached_property
    def _wide(self) -> bool:
        if len(self.weights) <= _WIDE or self._moves.nnz <= len(self.weights):
            return False
        places, steps = np.argsort(reverse_cuthill_mckee(self._moves)), self._moves.tocoo()
        return bool(np.abs(places.take(steps.row) - places.take(steps.col)).max() > _WIDE)

    def _solve(self, apply: krylov.Map, right: Floats, accuracy: float, side: str) -> krylov.Solved:
        if len(right) <= _SMALL:
            matrix = np.eye(len(right)) - self._moves.toarray() - self._left @ self._right.T
            exact = lapack.dgesv(matrix if side == "T" else matrix.T, right)[2]
            if _length(right - apply(exact)) <= accuracy * _length(right):
                return krylov.Solved(exact, True, np.zeros((1, 0)))
        point = None if self._mixing.slow else _plain(apply, right, accuracy, *_BRISK)
        self._mixing.slow = point is None
        if point is None and "_factors" not in vars(self) and self._wide:
            point = _plain(apply, right, accuracy, *_PATIENT)
        point, settled = (point, True) if point is not None else self._factored(apply, right, accuracy, side)
        return krylov.Solved(point, settled, np.zeros((1, 0)))

    def _factored(self, apply: krylov.Map, right: Floats, accuracy: float, side: str) -> tuple[Floats, bool]:
        """From nothing, so that the factors keep even the smallest values exact."""

        def inverse(sums: Floats) -> Floats:
            return self._factors.solve(sums, side)

        point, left = np.zeros_like(right), right
        size = whole = _length(right)
        for _ in range(_REFINEMENTS):
            if size <= accuracy * whole + _ROUNDING * _length(point):
                return point, True
            inner = krylov.solve(lambda each: apply(inverse(each)), left, None, max(accuracy * whole / size, 1e-6))
            point = point + inverse(inner.point)
            size = _length(left := right - apply(point))
        return point, size <= 1e-5 * whole


def _plain(apply: krylov.Map, right: Floats, accuracy: float, steps: int, shrinking: float) -> Floats | None:
    """None if it stalls."""
    point, left = np.zeros_like(right), right
    size, goal = _length(right), accuracy * _length(right)
    while size > goal + _ROUNDING * _length(point):
        point = point + krylov.solve(apply, left, None, goal / size, steps=steps).point
        before, size = size, _length(left := right - apply(point))
        if not size <= max(shrinking * before, goal + _ROUNDING * _length(point)):
            return None
    return point


def _length(vector: Floats) -> float:
    return float(np.linalg.norm(vector))
