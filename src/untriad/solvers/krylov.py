"""GMRES in the norm of the predictions, so that dependent features and their scales do not matter to it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from untriad._base.arrays import Floats

Map = Callable[[Floats], Floats]

_LONGEST, _SHORTEST = 400, 20  # cycles, in steps
_ENTRIES = 2**24  # of the basis
_REMEMBERED = 2**14  # weights up to which the metric of each basis vector is kept, which saves two in three
_CYCLES = 30
_RESOLVED = 1e-3  # the residual below which a Ritz value counts as an eigenvalue


@dataclass(frozen=True, eq=False)
class Solved:
    point: Floats
    settled: bool
    projection: Floats  # the map in the first cycle's basis, with one more row for what leaves that basis

    def eigenvalues(self) -> np.ndarray:
        """Those of the map that the right side excites. The solve cannot end before it has met the slow ones."""
        if not self.projection.size:
            return np.zeros(0)
        values, vectors = np.linalg.eig(self.projection[:-1])
        return values[np.abs(self.projection[-1] @ vectors) < _RESOLVED]


def solve(
    apply: Map, right: Floats, metric: Map | None, accuracy: float, rounding: float = 0.0, steps: int | None = None
) -> Solved:
    """The x with `apply(x) = right`, or the best within so many `steps`.

    Lengths are `√(xᵀ·metric(x))` or plain, and those below `rounding` count as 0.
    """
    whole = size = _length(right, metric)
    goal = max(accuracy * whole, rounding)
    point, left, first = np.zeros_like(right), right, np.zeros((1, 0))
    for cycle in range(1 if steps else _CYCLES):
        if size <= goal:
            break
        move, projection = _cycle(apply, left, metric, goal, steps or _LONGEST)
        first = first if cycle else projection
        point = point + move
        left = right - apply(point)
        before, size = size, _length(left, metric)
        if not size < 0.9 * before:  # rounding has been reached, or there is no solution
            break
    passable = max(accuracy, min(1e4 * accuracy, 1e-5))  # rounding may cost a fine accuracy four digits
    return Solved(point, bool(size <= max(1e3 * rounding, passable * whole)), first)


def _length(vector: Floats, metric: Map | None) -> float:
    return math.sqrt(max(float(np.vdot(vector, vector if metric is None else metric(vector))), 0.0))


def _cycle(apply: Map, right: Floats, metric: Map | None, goal: float, longest: int) -> tuple[Floats, Floats]:
    shape, size = right.shape, _length(right, metric)
    most = min(right.size, longest, max(_ENTRIES // right.size, _SHORTEST))
    basis, projection = np.empty((most + 1, right.size)), np.zeros((most + 1, most))
    turned = np.eye(most + 1)  # the rotations so far, which make the projection triangular
    basis[0], steps = right.ravel() / size, 0
    images = np.empty_like(basis) if metric and right.size <= _REMEMBERED else None
    metric = metric or np.asarray
    image = metric(right).ravel() / size
    while steps < most:
        if images is not None:
            images[steps] = image
        known, vector = basis[: steps + 1], apply(basis[steps].reshape(shape))
        column = projection[: steps + 2, steps]
        for _ in range(2):  # once is not orthogonal enough
            overlap = known @ metric(vector).ravel() if images is None else images[: steps + 1] @ vector.ravel()
            vector = vector - (overlap @ known).reshape(shape)
            column[:-1] += overlap
        image = metric(vector).ravel()
        column[-1] = rest = math.sqrt(max(float(vector.ravel() @ image), 0.0))
        top = turned[steps, : steps + 1] @ column[:-1]
        if not (radius := math.hypot(top, rest)) > 1e-14:  # singular
            break
        turned[steps : steps + 2] = np.array([[top, rest], [-rest, top]]) / radius @ turned[steps : steps + 2]
        steps += 1
        if size * abs(turned[steps, 0]) <= goal or rest <= 1e-13:
            break
        basis[steps], image = vector.ravel() / rest, image / rest
    projection = projection[: steps + 1, :steps]
    if not steps:
        return np.zeros(shape), projection
    amounts = solve_triangular(turned[:steps, : steps + 1] @ projection, size * turned[:steps, 0], check_finite=False)
    return (amounts @ basis[:steps]).reshape(shape), projection
