"""Solving the linear equations of a Markov chain to rounding error, at any size."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import bicgstab, lgmres, splu

from untriad._base.arrays import Floats
from untriad._base.errors import InputError
from untriad._base.memory import require

RESIDUAL = 1e-13  # relative to the largest entry of the solution or the right side
SMALL = 200  # up to this size a dense factorisation costs less than the calls of an iteration
DENSE_SHARE = 0.03  # above this share of entries, a sparse factorisation fills in anyway
NARROW = 1000  # the mean bandwidth up to which a sparse factorisation is sure to be affordable


class Solver:
    """Solves a series of systems like (I − P)x = b from one problem.

    A chain that mixes fast fills in an LU factorisation, but yields to Krylov iterations at once. One that mixes
    slowly has bottlenecks, which stall the iterations and keep the factors sparse. So iterations come first, and once
    they have stalled the rest of the series is factorised.
    """

    def __init__(self) -> None:
        self._stalled = False

    def __call__(self, matrix: sparse.csr_array, right: Floats, *, transposed: bool = False) -> Floats:
        scale = np.abs(right).max(initial=0)
        if scale == 0:
            return np.zeros(len(right))
        with np.errstate(all="ignore"):
            solution = scale * self._solve(matrix, right / scale, transposed)
        if not np.isfinite(solution).all():
            raise InputError("The exact values are beyond floating point: rewards or episodes are far too large.")
        return solution

    def _solve(self, matrix: sparse.csr_array, right: Floats, transposed: bool) -> Floats:
        if len(right) > SMALL:
            operator = matrix.T if transposed else matrix
            if not self._stalled and (solution := _iterate(operator, right)) is not None:
                return solution
            self._stalled = not _fills_in(matrix)
            if not self._stalled and (solution := _persist(operator, right)) is not None:
                return solution
        return _factorise(matrix, right, transposed)


def _tolerance(solution: Floats) -> float:
    return RESIDUAL * max(1.0, np.abs(solution).max())


def _iterate(matrix: sparse.sparray, right: Floats) -> Floats | None:
    """BiCGSTAB, restarted from the true residual; None once that stops falling fast."""
    # It breaks down on a residual that is mostly zeros, as a start at zero would often give.
    solution = np.random.default_rng(0).random(len(right)) / len(right)
    scaling, before = sparse.diags_array(1 / matrix.diagonal()), np.inf
    while True:
        residual = right - matrix @ solution
        size = np.abs(residual).max()
        if size <= _tolerance(solution):
            return solution
        if not size < before / 10:
            return None
        solution = solution + size * bicgstab(matrix, residual / size, rtol=1e-7, maxiter=100, M=scaling)[0]
        before = size


def _persist(matrix: sparse.sparray, right: Floats) -> Floats | None:
    """GMRES, which costs more for each step but cannot break down; None once it stops gaining."""
    solution, before = np.zeros(len(right)), np.inf
    while True:
        residual = right - matrix @ solution
        if np.abs(residual).max() <= _tolerance(solution):
            return solution
        size = float(np.linalg.norm(residual))
        if not size < 0.99 * before:
            return None
        solution = solution + size * lgmres(matrix, residual / size, rtol=1e-7, maxiter=30)[0]
        before = size


def _fills_in(matrix: sparse.csr_array) -> bool:
    """Whether the largest communicating class is too entangled for its factors to stay sparse."""
    labels = csgraph.connected_components(matrix, connection="strong")[1]
    inside = labels == np.bincount(labels).argmax()
    links = abs(matrix[inside][:, inside])
    links = links + links.T
    # A few states linked to very many, such as a restart, are eliminated last and cause no fill.
    ordinary = np.diff(links.indptr) <= 10 * np.sqrt(links.shape[0])
    if np.count_nonzero(ordinary) <= NARROW:
        return False
    links = links[ordinary][:, ordinary]
    order = csgraph.reverse_cuthill_mckee(links, symmetric_mode=True)
    rows, columns = links[order][:, order].nonzero()
    return bool(np.abs(rows - columns).mean() > NARROW)


def _factorise(matrix: sparse.csr_array, right: Floats, transposed: bool) -> Floats:
    try:
        if len(right) > SMALL and matrix.nnz < DENSE_SHARE * len(right) ** 2:
            return splu(matrix.tocsc()).solve(right, "T" if transposed else "N")
        require(16 * len(right) ** 2, f"Solving exactly for {len(right):,} states")  # the matrix and its factors
        return np.linalg.solve((matrix.T if transposed else matrix).toarray(), right)
    except (RuntimeError, np.linalg.LinAlgError):  # singular to rounding, which the caller reports
        return np.full(len(right), np.nan)
