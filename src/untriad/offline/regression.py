"""The inner regression on `[φ(s), 1, φ(s) ⊗ eₐ]`, solved exactly through its block structure.

Weights are a (p + 1)×A table with the shared block added in, so that `Q(s, ·) = [φ(s), 1]·weights`. Its last row is
the constant, which all actions share and nothing penalises. So values shrink toward the log's level and not toward 0,
and a constant added to the rewards moves only that row. Sums over the log, such as Σx·target, have the same shape.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack, lu_factor
from scipy.sparse.linalg import splu

from untriad._base.arrays import Floats, Matrix

_SHARED = 1e-3  # the shared block's penalty: this share of the shrinkage, or of one observation
THIN = 0.25  # the share of non-zeros below which a matrix that is not small is quicker as a sparse one
_SMALL, _CACHED = 2**16, 2**18  # entries
_ROUNDING = 1e-12  # of a feature's sum of squares: a smaller penalty would be lost


@dataclass(frozen=True, eq=False)
class Penalties:
    """For each of the p features, in the units of sums over the log."""

    shared: Floats
    deviation: Floats

    @classmethod
    def of(cls, sizes: Floats, shrinkage: float, ridge: float) -> "Penalties":
        """`sizes` is what one observation adds to each feature's square."""
        shrinkage = max(shrinkage, 1e-9)  # without any, untried actions would have no value
        return cls(_SHARED * min(shrinkage, 1.0) * sizes + ridge, shrinkage * sizes + ridge)


@dataclass(frozen=True, eq=False)
class Regression:
    weights: Callable[[Floats], Floats]  # from Σx·target; a symmetric map
    leverage: Callable[[Matrix, int], Floats]  # of rows with these features and this action
    leverages: WeakKeyDictionary[object, Floats] = field(default_factory=WeakKeyDictionary)  # of states met so far


class Gram(ABC):
    """Σφφᵀ for each action."""

    @abstractmethod
    def times(self, weights: Floats) -> Floats:
        """Σx·prediction."""

    @abstractmethod
    def regression(self, penalties: Penalties) -> Regression: ...


class TableGram(Gram):
    def __init__(self, counts: Floats) -> None:
        self.counts = counts

    def times(self, weights: Floats) -> Floats:
        sums = np.empty(weights.shape)
        np.multiply(self.counts, weights[:-1] + weights[-1], out=sums[:-1])
        sums[-1] = sums[:-1].sum(axis=0)
        return sums

    def regression(self, penalties: Penalties) -> Regression:
        inverse = 1 / (self.counts + penalties.deviation[:, None])
        kept = penalties.deviation[:, None] * inverse  # the state's share in each action's value
        evidence = np.einsum("sa,sa->s", self.counts, kept)
        spread = 1 / (evidence + penalties.shared)
        doubt = penalties.shared * spread  # the constant's share in each state's value

        def weights(sums: Floats) -> Floats:
            cells = sums[:-1]
            states = np.einsum("sa,sa->s", cells, kept)
            constant = doubt @ states / (doubt @ evidence)
            result = np.empty_like(sums)
            result[:-1] = cells * inverse + kept * (states * spread + doubt * constant)[:, None] - constant
            result[-1] = constant
            return result

        return Regression(weights, _by_counts(inverse))


class DenseGram(Gram):
    """`used` are the features that the blocks hold, the constant last. The weights of the others are 0."""

    def __init__(self, blocks: Floats, used: np.ndarray) -> None:
        met = np.append(np.flatnonzero(np.einsum("aii->i", blocks)[:-1]), len(used) - 1)
        if 1 < len(met) < len(used):  # many tiles are never met, and the work grows with the cube
            blocks, used = blocks.take(met, 1).take(met, 2), used[met]
        self.blocks, self.used = blocks, used
        thin = np.count_nonzero(blocks) < THIN * blocks.size and blocks.size > _SMALL
        self._sparse = SparseGram([sparse.csr_array(block) for block in blocks]) if thin else None

    def times(self, weights: Floats) -> Floats:
        result, used = np.zeros(weights.shape), weights.take(self.used, 0)
        result[self.used] = _each(self.blocks, used) if self._sparse is None else self._sparse.times(used)
        return result

    def regression(self, penalties: Penalties) -> Regression:
        used, own = self.used, self.used[:-1]
        squares = self.blocks[:, :-1, :-1]
        deviation = np.maximum(penalties.deviation[own], _ROUNDING * np.einsum("aii->ai", squares).max(axis=0))
        # Inverses are kept as their roots, since products with those lose half as many digits.
        root = np.linalg.cholesky(squares + np.diag(deviation))
        for each in root:
            each[:] = lapack.dtrtri(each.T, lower=0)[0].T
        transposed = root.transpose(0, 2, 1)
        # With the deviations eliminated, `kept` is what remains of each action's sums for the shared block.
        kept = np.zeros_like(self.blocks)
        kept[:, :-1, :-1] = deviation[:, None] * np.array([each.T @ each for each in root])
        kept[:, -1, :-1] = -(self.blocks[:, -1:, :-1] @ transposed @ root)[:, 0]
        kept[:, -1, -1] = 1
        evidence = (kept @ self.blocks).sum(axis=0)
        evidence[-1, :-1] = evidence[:-1, -1]  # the same, with less rounding
        rounding = np.append(np.zeros(len(own)), 1e-2 * _ROUNDING * self.blocks[:, -1, -1].sum())
        factors = lu_factor(evidence + np.diag(np.append(penalties.shared[own], 0.0) + rounding), check_finite=False)

        def weights(sums: Floats) -> Floats:
            inner = sums.take(used, 0)
            if root.size <= _CACHED:
                shared = lapack.dgetrs(*factors, _each(kept, inner).sum(axis=1))[0]
                found = (shared @ kept).T
                found[:-1] += _each(transposed, _each(root, inner[:-1]))
            else:  # the same from the triangles alone, since reading the matrices is then what takes the time
                alone, edge = _through(root, inner[:-1]), kept[:, -1, :-1].T
                right = np.append(deviation * alone.sum(axis=1), inner[-1].sum() + np.vdot(edge, inner[:-1]))
                shared = lapack.dgetrs(*factors, right)[0]
                drawn = _through(root, np.repeat((deviation * shared[:-1])[:, None], len(root), axis=1))
                found = np.vstack([alone + drawn + shared[-1] * edge, np.full(len(root), shared[-1])])
            result = np.zeros(sums.shape)
            result[used] = found
            return result

        def leverage(features: Matrix, action: int) -> Floats:
            rows = features[:, slice(-1) if len(used) == features.shape[1] else own] @ transposed[action]
            return np.einsum("ij,ij->i", rows, rows)

        return Regression(weights, leverage)


class SparseGram(Gram):
    def __init__(self, blocks: list[sparse.csr_array]) -> None:
        self.blocks = blocks

    def times(self, weights: Floats) -> Floats:
        return np.column_stack([block @ weights[:, action] for action, block in enumerate(self.blocks)])

    def regression(self, penalties: Penalties) -> Regression:
        squares = np.column_stack([block.diagonal() for block in self.blocks])
        size, actions = squares.shape
        used, cells = np.flatnonzero(squares.any(axis=1)), np.flatnonzero(squares[:-1].T)
        own = cells // (size - 1) * size + cells % (size - 1)
        identity = sparse.eye_array(size, format="csc")
        adding = sparse.hstack(
            [sparse.vstack([identity[:, used]] * actions), sparse.eye_array(size * actions, format="csc")[:, own]],
            format="csr",
        )
        penalty = np.append(np.append(penalties.shared, 0.0)[used], penalties.deviation[cells % (size - 1)])
        matrix = adding.T @ sparse.block_diag(self.blocks, format="csr") @ adding + sparse.diags_array(penalty)
        factors = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
        return Regression(
            lambda sums: (adding @ factors.solve(sums.T.ravel() @ adding)).reshape(actions, size).T,
            _by_counts(1 / (squares[:-1] + penalties.deviation[:, None])),
        )


def _each(matrices: Floats, columns: Floats) -> Floats:
    """Each action's matrix times its column."""
    return (matrices @ np.ascontiguousarray(columns.T)[:, :, None])[:, :, 0].T


def _through(roots: Floats, columns: Floats) -> Floats:
    """Each action's column times RᵀR, where R is its lower triangle."""
    pairs = zip(roots, columns.T, strict=True)
    return np.column_stack([blas.dtrmv(root.T, blas.dtrmv(root.T, column, trans=1)) for root, column in pairs])


def _by_counts(inverse: Floats) -> Callable[[Matrix, int], Floats]:
    """A row's leverage as the mean of that in each of its cells: exact for a table, and rough for tiles."""

    def leverage(features: Matrix, action: int) -> Floats:
        cells = np.maximum(np.diff(sparse.csr_array(features).indptr) - 1, 1)
        return (features * features) @ np.append(inverse[:, action], 0.0) / cells

    return leverage
