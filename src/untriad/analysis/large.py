"""The analysis for many features, from products with the transitions. No d×d matrix is ever formed.

The notation is that of `linear`. Krylov iterations that start in the span of the features stay in it.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.linalg import norm
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, cg, eigs, lgmres

from untriad.algorithms import Algorithm, Periodic
from untriad.analysis.linear import decisive
from untriad.analysis.outcome import Outcome
from untriad.analysis.transitions import WeightedTransitions
from untriad.errors import InputError
from untriad.problems.tables import Floats

_ACCURACY = 1e-12
_NEUTRAL = 1e-6  # what the eigenvalue iteration can tell from 0
_ROUNDS = 100


class Products:
    """The system under the policies of the target weights `point`."""

    def __init__(self, transitions: WeightedTransitions, algorithm: Algorithm, ridge: float, point: Floats) -> None:
        self.transitions, self.algorithm, self.ridge = transitions, algorithm, ridge
        self.size = size = transitions.n_features
        self.shares = transitions.shares_at(point[:size])
        self.following = transitions.averaged(transitions.policy_at(point[:size], algorithm))
        self.features, self.transposed = transitions.features, transitions.features.T
        self.penalty = ridge * (np.ones(size) if transitions.ridge_scales is None else transitions.ridge_scales)
        if transitions.penalty is not None:
            self.penalty += transitions.penalty
        self.paid = self._gather(transitions.rewards)
        if algorithm.differential:
            self.paid, self.penalty = (
                np.append(self.paid, self.shares @ transitions.rewards),
                np.append(self.penalty, 0),
            )

    def _gather(self, by_row: Floats) -> Floats:
        return self.transposed @ (self.shares * by_row)

    def gram(self, vector: Floats) -> Floats:
        return np.append(self._gather(self.features @ vector[: self.size]), vector[self.size :])

    def held(self, vector: Floats) -> Floats:
        return self.gram(vector) + self.penalty * vector

    def cross(self, vector: Floats) -> Floats:
        weights = vector[: self.size]
        ahead = self.transitions.discount * self.transitions.expected(self.following @ weights)
        if not self.algorithm.differential:
            return self._gather(ahead)
        return np.append(self._gather(ahead - vector[-1]), self.shares @ (ahead - self.features @ weights))

    def _cross_transposed(self, vector: Floats) -> Floats:
        arrivals = self.transitions.arrivals(self.shares * (self.features @ vector))
        return self.transitions.discount * (arrivals @ self.following)

    @cached_property
    def _diagonal(self) -> Floats:
        """That of C, for features that are one-hot."""
        return np.append(self._gather(np.ones(len(self.shares))), np.ones(len(self.paid) - self.size))

    def fit(self, right: Floats, *, penalised: bool = True) -> Floats:
        """(C + P)⁻¹·right on the span, or C⁻¹·right."""
        if self.transitions.one_hot:
            diagonal = self._diagonal + penalised * self.penalty
            return np.divide(right, diagonal, out=np.zeros(len(right)), where=diagonal > 0)
        return cg(self._operator(self.held if penalised else self.gram), right, rtol=_ACCURACY, maxiter=5000)[0]

    def _operator(self, product: Callable[[Floats], Floats]) -> LinearOperator:
        return LinearOperator((len(self.paid),) * 2, product, dtype=float)

    def _motion(self, vector: Floats, paid: Floats | float) -> Floats:
        error = paid + self.cross(vector) - self.gram(vector)
        if self.algorithm.gradient:
            error = self.fit(error, penalised=False)
            error = self.gram(error) - self._cross_transposed(error)
        error = error - self.penalty * vector
        # A table's rare cells would otherwise be solved last, and least well.
        return self.fit(error) if self.transitions.one_hot else error

    def velocity(self, point: Floats) -> Floats:
        """A direction that is 0 just at a fixed point."""
        return self._motion(point, self.paid)

    def solve(self, point: Floats, accuracy: float) -> Floats | None:
        """The fixed point, reached from `point` with its residual cut to the share `accuracy`."""
        right = self.velocity(point)
        floor = _ACCURACY * norm(self.velocity(np.zeros(len(point))))
        operator = self._operator(lambda vector: -self._motion(vector, 0.0))
        with np.errstate(all="ignore"):
            move = lgmres(operator, right, rtol=accuracy, atol=floor, maxiter=100)[0]
            good = norm(operator @ move - right) <= max(accuracy, 1e-8) * norm(right) + floor
        return point + move if good else None

    def margin(self) -> tuple[float, complex]:
        draw = self.gram(np.random.default_rng(0).normal(size=len(self.paid)))
        if self.algorithm.target is None:
            top = float(norm(self.held(draw)) / norm(draw))
            operator = self._operator(lambda vector: vector - (self.held(vector) - self.cross(vector)) / top)
        else:
            top, operator = 1.0, self._operator(lambda vector: self.fit(self.cross(vector)))
        if not (operator @ draw).any():
            return 1.0, 1.0
        which = "LM" if isinstance(self.algorithm.target, Periodic) else "LR"
        for tolerance in (_NEUTRAL / 10, 1e-3):
            try:
                found = 1 - eigs(operator, 2, which=which, v0=draw, ncv=30, tol=tolerance, maxiter=50)[0]
            except ArpackNoConvergence:
                continue
            moving = found[np.abs(found) > 10 * tolerance]
            return decisive(top * moving, self.algorithm) if len(moving) else (top * tolerance, top * tolerance)
        raise InputError(f"The stability of these {self.size:,} features is too close to call by iteration.")


def find_point(transitions: WeightedTransitions, algorithm: Algorithm, ridge: float) -> Floats | None:
    """A fixed point, by policy iteration from the initial weights."""
    point = transitions.start(algorithm) * (ridge == 0)
    smooth = algorithm.soft or transitions.behavior is not None
    system = Products(transitions, algorithm, ridge, point)
    if not algorithm.control:
        return system.solve(point, _ACCURACY)
    scale = norm(system.velocity(point))
    for _ in range(_ROUNDS):
        if norm(system.velocity(point)) <= 100 * _ACCURACY * scale:
            return point
        goal = system.solve(point, 1e-3)
        if goal is None:  # a policy that never ends has no values, but one sweep still improves on it
            goal = point + system.fit(system.paid + system.cross(point) - system.held(point))
        if not norm(goal) < 1e100:
            return None
        following = Products(transitions, algorithm, ridge, goal)
        if smooth and norm(following.velocity(goal)) > norm(system.velocity(point)):
            goal = (point + goal) / 2
            following = Products(transitions, algorithm, ridge, goal)
        point, system = goal, following
    return None


def judge(transitions: WeightedTransitions, algorithm: Algorithm, ridge: float) -> Outcome:
    """The outcome by the eigenvalues at the fixed point, with the policies held still there."""
    point = find_point(transitions, algorithm, ridge)
    if algorithm.gradient:
        return Outcome("wanders" if point is None else "settles", point, float(point is not None), None, None)
    margin, eigenvalue = Products(
        transitions, algorithm, ridge, transitions.start(algorithm) if point is None else point
    ).margin()
    if point is None and algorithm.control:
        return Outcome("diverges", None, min(margin, 0.0), None, None)
    return Outcome("settles" if margin > 0 else "diverges", point, margin, eigenvalue, None)
