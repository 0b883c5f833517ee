"""The analysis for many features, from products with the transitions. No d×d matrix is ever formed.

The notation is that of `linear`. Krylov iterations that start in the span of the features stay in it.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.linalg import norm
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, cg, eigs, lgmres

from untriad._base.arrays import Floats
from untriad._base.errors import InputError
from untriad.algorithms import Algorithm, Periodic
from untriad.analysis.linear import Outcome, decisive
from untriad.solvers.transitions import WeightedTransitions

_ACCURACY = 1e-12
_NEUTRAL = 1e-6  # what the eigenvalue iteration can tell from 0
_ROUNDS, _SETBACKS = 100, 5  # of policy iteration
_SWEEPS = 100  # of the target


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
        self.rewards = self._gather(transitions.rewards)
        if algorithm.differential:
            self.rewards, self.penalty = (
                np.append(self.rewards, self.shares @ transitions.rewards),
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
        """That of C."""
        return np.append(self.shares @ (self.features * self.features), np.ones(len(self.rewards) - self.size))

    def fit(self, right: Floats, *, penalised: bool = True) -> Floats:
        """(C + P)⁻¹·right on the span, or C⁻¹·right."""
        diagonal = self._diagonal + penalised * self.penalty
        inverse = np.divide(1, diagonal, out=np.zeros(len(right)), where=diagonal > 0)
        if self.transitions.one_hot:
            return inverse * right
        # Scaling would leave the span, which does no harm only if a ridge makes the solution unique.
        scaling = self._operator(lambda vector: inverse * vector) if penalised and self.ridge > 0 else None
        accuracy = _ACCURACY if self.algorithm.gradient else _NEUTRAL / 100
        operator = self._operator(self.held if penalised else self.gram)
        return cg(operator, right, rtol=accuracy, maxiter=5000, M=scaling)[0]

    def _operator(self, product: Callable[[Floats], Floats]) -> LinearOperator:
        return LinearOperator((len(self.rewards),) * 2, product, dtype=float)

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
        return self._motion(point, self.rewards)

    def sweep(self, point: Floats) -> Floats:
        """The way from the target to the weights that it calls for."""
        return self.fit(self.rewards + self.cross(point) - self.held(point))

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
        draw = self.gram(np.random.default_rng(0).normal(size=len(self.rewards)))
        if self.algorithm.target is None:
            top = float(norm(self.held(draw)) / norm(draw))
            operator = self._operator(lambda vector: vector - (self.held(vector) - self.cross(vector)) / top)
        else:
            top, operator = 1.0, self._operator(lambda vector: self.fit(self.cross(vector)))
        if not (operator @ draw).any():
            return 1.0, 1.0
        which = "LM" if isinstance(self.algorithm.target, Periodic) else "LR"
        result = None
        for tolerance in (1e-2, 1e-4, _NEUTRAL / 10):  # only a close call needs precision
            try:
                found = 1 - eigs(operator, 2, which=which, v0=draw, ncv=30, tol=tolerance, maxiter=30)[0]
            except ArpackNoConvergence:
                break
            moving = found[np.abs(found) > _NEUTRAL]
            result = decisive(top * moving, self.algorithm) if len(moving) else (top * _NEUTRAL, top * _NEUTRAL)
            if abs(result[0]) > 10 * tolerance * top:
                break
        if result is not None:
            return result
        raise InputError(f"The stability of these {self.size:,} features is too close to call by iteration.")


def find_point(
    transitions: WeightedTransitions, algorithm: Algorithm, ridge: float, point: Floats | None = None
) -> Floats | None:
    """A fixed point, by policy iteration from `point` or the initial weights."""
    point = transitions.start(algorithm) * (ridge == 0) if point is None else point
    system = Products(transitions, algorithm, ridge, point)
    if not algorithm.control:
        return system.solve(point, _ACCURACY)
    # Policy iteration on a table needs no care. Elsewhere it can cycle, so steps must shrink the residual.
    careful = algorithm.soft or transitions.behavior is not None or not transitions.one_hot
    residual = norm(system.velocity(point))
    enough, setbacks = 100 * _ACCURACY * max(residual, norm(system.velocity(0 * point))), 0
    for _ in range(_ROUNDS):
        if residual <= enough:
            return point
        goal = system.solve(point, 1e-3)
        if goal is None:  # a policy that never ends has no values, but one sweep still improves on it
            goal, setbacks = point + system.sweep(point), setbacks + careful
        if not norm(goal) < 1e100 or setbacks > _SETBACKS:
            return None
        for share in (1, 1 / 2, 1 / 8):
            tried = point + share * (goal - point)
            system = Products(transitions, algorithm, ridge, tried)
            if (left := norm(system.velocity(tried))) < residual or not careful:
                break
        else:
            setbacks += 1
        point, residual = tried, left
    return None


def judge(transitions: WeightedTransitions, algorithm: Algorithm, ridge: float) -> Outcome:
    """The outcome by the eigenvalues at the fixed point, with the policies held still there."""
    point = find_point(transitions, algorithm, ridge)
    if algorithm.gradient:
        return Outcome("wanders" if point is None else "settles", point, float(point is not None), None, None)
    if point is None and algorithm.control:
        return _follow(transitions, algorithm, ridge, None)
    margin, eigenvalue = Products(
        transitions, algorithm, ridge, transitions.start(algorithm) if point is None else point
    ).margin()
    if margin <= 0 and algorithm.control:
        return _follow(transitions, algorithm, ridge, point)
    return Outcome("settles" if margin > 0 else "diverges", point, margin, eigenvalue, None)


def _follow(transitions: WeightedTransitions, algorithm: Algorithm, ridge: float, missed: Floats | None) -> Outcome:
    """Control where policy iteration found nothing stable: follow the target for a while, and look again from there."""
    point, sizes = transitions.start(algorithm), []
    for _ in range(_SWEEPS):
        system = Products(transitions, algorithm, ridge, point)
        point = point + system.sweep(point) / (1 if isinstance(algorithm.target, Periodic) else 2)
        sizes.append(norm(point))
        if sizes[-1] > 1e6 * sizes[0]:
            break
    else:
        if (found := find_point(transitions, algorithm, ridge, point)) is not None:
            margin, eigenvalue = Products(transitions, algorithm, ridge, found).margin()
            if margin > 0:
                return Outcome("settles", found, margin, eigenvalue, None)
    margin, eigenvalue = system.margin()
    growing = margin <= 0 or sizes[-1] > 1.5 * max(sizes[: len(sizes) // 2], default=0)
    fate = "diverges" if growing else "wanders"
    return Outcome(fate, missed, min(margin, 0.0), eigenvalue if margin <= 0 else None, None)
