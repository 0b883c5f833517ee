"""The batch solver: the target network's expected update `θ̇ = H(b + Nθ) − θ`, where H is the inner regression."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from untriad._base.arrays import Flags, Floats
from untriad._base.status import Status
from untriad.algorithms import Algorithm
from untriad.analysis.linear import decisive
from untriad.analysis.transitions import greedy
from untriad.offline.parts import Bootstrap, Choice, Part
from untriad.offline.pieces import Points
from untriad.offline.regression import Regression
from untriad.solvers import krylov

_ROUNDS, _SETBACKS = 60, 10  # of control
_FIRST_STRIDE, _GROWTH = 30.0, 4.0  # in units of the target's time
_SETTLED, _CHATTER = 1e-5, 3e-3  # of the values' spread: the most that one more backup may move them
_FAR = 10.0  # times the range that the rewards allow


@dataclass(frozen=True, eq=False)
class Fit:
    part: Part
    shrinkage: float
    ridge: float
    regression: Regression
    choice: Choice
    bootstrap: Bootstrap
    weights: Floats
    status: Status
    margin: float  # of stability; positive if the update converges

    @property
    def value(self) -> float:
        return float(np.vdot(self.bootstrap.readout, self.weights))

    @cached_property
    def importance(self) -> Floats:
        """Weights whose prediction for a row is the value's derivative by that row's reward."""
        hat, behind = self.regression.weights, self.bootstrap.behind
        right = hat(self.bootstrap.readout)
        return krylov.solve(lambda each: each - hat(behind(each)), right, self.part.gram.times, 1e-6).point

    @property
    def leaning(self) -> float:
        """The rows' root-mean-square importance, to which the standard error is proportional."""
        return self.part.size(self.importance)


def follow(
    part: Part, algorithm: Algorithm, choice: Choice, bootstrap: Bootstrap, shrinkage: float, ridge: float
) -> Fit:
    """The fixed point of one policy, and whether the update reaches it."""
    regression = part.regression(shrinkage, ridge)
    return _judged(part, algorithm, choice, bootstrap, regression, shrinkage, ridge)


def _judged(
    part: Part,
    algorithm: Algorithm,
    choice: Choice,
    bootstrap: Bootstrap,
    regression: Regression,
    shrinkage: float,
    ridge: float,
) -> Fit:
    # Solving for the change from a constant makes the accuracy independent of the rewards' level.
    solved = _move(part, regression, bootstrap, _pull(part, regression, bootstrap, part.flat), np.inf, 1e-9)
    weights = part.flat + solved.point
    margin = 1.0 if part.source.tabular else decisive(solved.eigenvalues(), algorithm)[0]  # a table only averages
    status = Status.CONVERGED if solved.settled else Status.UNSETTLED
    if margin <= 0 or not np.isfinite(weights).all():
        status = Status.DIVERGED
    return Fit(part, shrinkage, ridge, regression, choice, bootstrap, weights, status, margin)


def improve(part: Part, algorithm: Algorithm, shrinkage: float, ridge: float, start: Floats | None = None) -> Fit:
    """The fixed point of control, by implicit steps along the target's path.

    Long steps are policy iteration, which is quick but can cycle. So steps grow only while they bring progress.
    """
    regression = part.regression(shrinkage, ridge)
    weights, stride = (part.flat, _FIRST_STRIDE) if start is None else (start, _FIRST_STRIDE * _GROWTH**2)
    low, high = part.task.bounds
    before, setbacks, status = np.inf, 0, Status.UNSETTLED
    for _ in range(_ROUNDS):
        choice = greedy_under(part, weights)
        bootstrap = part.bootstrap(choice)
        pull = _pull(part, regression, bootstrap, weights)
        gap, spread = part.size(pull), part.spread(weights)
        # Where a few states' best actions flip back and forth, there is no exact fixed point to wait for.
        allowed = (_CHATTER if setbacks > 1 else _SETTLED) * min(part.task.margin * 10 or 1.0, 1.0)
        if gap <= allowed * spread + 1e-11 * part.size(weights):
            status = Status.CONVERGED
            break
        if not part.task.average and not spread <= _FAR * (high - low):
            status = Status.DIVERGED
            break
        setbacks += gap >= before
        if setbacks > _SETBACKS:
            break
        stride, before = stride * _GROWTH if gap < before else max(stride / _GROWTH**2, 1.0), gap
        weights = weights + _move(part, regression, bootstrap, pull, stride, 1e-3).point
    if status != Status.CONVERGED:
        return Fit(part, shrinkage, ridge, regression, choice, bootstrap, weights, status, 0.0)
    return _judged(part, algorithm, choice, bootstrap, regression, shrinkage, ridge)


def _pull(part: Part, regression: Regression, bootstrap: Bootstrap, weights: Floats) -> Floats:
    return regression.weights(part.paid + bootstrap.ahead(weights)) - weights


def _move(
    part: Part, regression: Regression, bootstrap: Bootstrap, pull: Floats, stride: float, accuracy: float
) -> krylov.Solved:
    def apply(move: Floats) -> Floats:
        return (1 + 1 / stride) * move - regression.weights(bootstrap.ahead(move))

    return krylov.solve(apply, pull, part.gram.times, accuracy, 1e-14 * np.sqrt(part.n_rows) * part.size(part.flat))


def greedy_under(part: Part, weights: Floats) -> Choice:
    def choice(points: Points) -> Floats:
        features = points.features
        # By columns, since NumPy is slow to reduce short rows.
        values = (weights.T @ features.T).T if isinstance(features, np.ndarray) else features @ weights
        values = np.asfortranarray(values)
        if points.allowed is not None or part.source.tabular or not part.mean[-1].all():
            values[~candidates(part, points)] = -np.inf
        return greedy(values)

    return choice


def candidates(part: Part, points: Points) -> Flags:
    """The allowed actions that the part has tried: in that state, for a table. If it has tried none, all of them."""
    shape = (len(points.states), part.shape[1])
    allowed = np.ones(shape, bool, "F") if points.allowed is None else np.asfortranarray(points.allowed)
    tried = allowed & (points.features[:, :-1] @ part.mean[:-1] > 0 if part.source.tabular else part.mean[-1] > 0)
    chosen = tried | (allowed & ~tried.any(axis=1, keepdims=True))
    return chosen | ~chosen.any(axis=1, keepdims=True)
