"""The batch solver: the target network's expected update `θ̇ = H(b + Nθ) − θ`, where H is the inner regression."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from untriad._base.arrays import Flags, Floats
from untriad._base.status import Status
from untriad.algorithms import Algorithm
from untriad.analysis.linear import decisive
from untriad.offline.dataset import States
from untriad.offline.regression import Regression
from untriad.offline.statistics import Bootstrap, Choice, Statistics
from untriad.policies.exploration import greedy
from untriad.solvers import krylov

_ROUNDS, _SETBACKS = 60, 10  # of control
_FIRST_STRIDE, _GROWTH = 30.0, 4.0  # in units of the target's time
_SETTLED, _CHATTER = 1e-5, 3e-3  # of the values' spread: the most that one more backup may move them
_FAR = 10.0  # times the range that the rewards allow
_STRIDE = 4.0
_HEAVIEST = 64.0  # times the features' mean square length: little but the constant is then left
_LIGHTEST = 0.01  # observations: a smaller ridge does no more than the shrinkage has done
_MARGIN = 0.5  # of the margin that a table has
_AVERAGE_MARGIN = 0.005
_SLACK = 0.1  # of the range that the rewards allow: what poor features may overshoot by


@dataclass(frozen=True, eq=False)
class Fit:
    stats: Statistics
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
        return krylov.solve(lambda each: each - hat(behind(each)), right, self.stats.gram.times, 1e-6).point

    @property
    def leaning(self) -> float:
        """The rows' root-mean-square importance, to which the standard error is proportional."""
        return self.stats.size(self.importance)


def fit_policy(
    stats: Statistics, algorithm: Algorithm, choice: Choice, bootstrap: Bootstrap, shrinkage: float, ridge: float
) -> Fit:
    """The fixed point of one policy, and whether the update reaches it."""
    regression = stats.regression(shrinkage, ridge)
    return _judged(stats, algorithm, choice, bootstrap, regression, shrinkage, ridge)


def _judged(
    stats: Statistics,
    algorithm: Algorithm,
    choice: Choice,
    bootstrap: Bootstrap,
    regression: Regression,
    shrinkage: float,
    ridge: float,
) -> Fit:
    # Solving for the change from a constant makes the accuracy independent of the rewards' level.
    solved = _move(stats, regression, bootstrap, _pull(stats, regression, bootstrap, stats.flat), np.inf, 1e-9)
    weights = stats.flat + solved.point
    margin = 1.0 if stats.dataset.tabular else decisive(solved.eigenvalues(), algorithm)[0]  # a table only averages
    status = Status.CONVERGED if solved.settled else Status.UNSETTLED
    if margin <= 0 or not np.isfinite(weights).all():
        status = Status.DIVERGED
    return Fit(stats, shrinkage, ridge, regression, choice, bootstrap, weights, status, margin)


def fit_control(
    stats: Statistics, algorithm: Algorithm, shrinkage: float, ridge: float, start: Floats | None = None
) -> Fit:
    """The fixed point of control, by implicit steps along the target's path.

    Long steps are policy iteration, which is quick but can cycle. So steps grow only while they bring progress.
    """
    regression = stats.regression(shrinkage, ridge)
    weights, stride = (stats.flat, _FIRST_STRIDE) if start is None else (start, _FIRST_STRIDE * _GROWTH**2)
    low, high = stats.task.bounds
    before, setbacks, status = np.inf, 0, Status.UNSETTLED
    for _ in range(_ROUNDS):
        choice = greedy_under(stats, weights)
        bootstrap = stats.bootstrap(choice)
        pull = _pull(stats, regression, bootstrap, weights)
        gap, spread = stats.size(pull), stats.spread(weights)
        # Where a few states' best actions flip back and forth, there is no exact fixed point to wait for.
        allowed = (_CHATTER if setbacks > 1 else _SETTLED) * min(stats.task.margin * 10 or 1.0, 1.0)
        if gap <= allowed * spread + 1e-11 * stats.size(weights):
            status = Status.CONVERGED
            break
        if not stats.task.average and not spread <= _FAR * (high - low):
            status = Status.DIVERGED
            break
        setbacks += gap >= before
        if setbacks > _SETBACKS:
            break
        stride, before = stride * _GROWTH if gap < before else max(stride / _GROWTH**2, 1.0), gap
        weights = weights + _move(stats, regression, bootstrap, pull, stride, 1e-3).point
    if status != Status.CONVERGED:
        return Fit(stats, shrinkage, ridge, regression, choice, bootstrap, weights, status, 0.0)
    return _judged(stats, algorithm, choice, bootstrap, regression, shrinkage, ridge)


def _pull(stats: Statistics, regression: Regression, bootstrap: Bootstrap, weights: Floats) -> Floats:
    return regression.weights(stats.rewards + bootstrap.ahead(weights)) - weights


def _move(
    stats: Statistics, regression: Regression, bootstrap: Bootstrap, pull: Floats, stride: float, accuracy: float
) -> krylov.Solved:
    def apply(move: Floats) -> Floats:
        return (1 + 1 / stride) * move - regression.weights(bootstrap.ahead(move))

    return krylov.solve(apply, pull, stats.gram.times, accuracy, 1e-14 * np.sqrt(stats.n_rows) * stats.size(stats.flat))


def greedy_under(stats: Statistics, weights: Floats) -> Choice:
    def choice(states: States) -> Floats:
        features = states.features
        # By columns, since NumPy is slow to reduce short rows.
        values = (weights.T @ features.T).T if isinstance(features, np.ndarray) else features @ weights
        values = np.asfortranarray(values)
        if states.allowed is not None or stats.dataset.tabular or not stats.mean[-1].all():
            values[~candidates(stats, states)] = -np.inf
        return greedy(values)

    return choice


def candidates(stats: Statistics, states: States) -> Flags:
    """The allowed actions that were tried: in that state, for a table. If none were, all of them."""
    shape = (len(states.encoded), stats.shape[1])
    allowed = np.ones(shape, bool, "F") if states.allowed is None else np.asfortranarray(states.allowed)
    tried = allowed & (states.features[:, :-1] @ stats.mean[:-1] > 0 if stats.dataset.tabular else stats.mean[-1] > 0)
    chosen = tried | (allowed & ~tried.any(axis=1, keepdims=True))
    return chosen | ~chosen.any(axis=1, keepdims=True)


def fault(fit: Fit) -> str | None:
    """What is wrong with a fit that a ridge could cure."""
    if fit.status != Status.CONVERGED:
        return "the weights diverge" if fit.status == Status.DIVERGED else "the weights never settle"
    task = fit.stats.task
    low, high = task.bounds
    slack = _SLACK * (high - low) + 1e-9 * max(abs(low), abs(high))
    possible = all(low - slack <= each <= high + slack for each in (fit.value, fit.stats.level(fit.weights)))
    if not task.average:  # differential values have no bounds
        possible &= fit.stats.spread(fit.weights) <= (high - low) / 2 + slack
    bootstraps = task.margin < 1
    return "the values settle outside the range that the rewards allow" if bootstraps and not possible else None


def steadied(fit_at: Callable[[float], Fit], least: float = 0.0) -> tuple[Fit, str]:
    """The fit at the chosen ridge, and the reason for it.

    Stability is not monotone in the ridge, and just past its edge the answer is huge. So the choice is the second of
    two sound rungs in a row. Rungs below `least` are not tried.
    """
    fit = fit_at(0.0)
    if (wrong := fault(fit)) is None:
        return fit, "No ridge is needed: the update is stable without one."
    dataset, task = fit.stats.dataset, fit.stats.task
    least_margin = _AVERAGE_MARGIN if task.average else _MARGIN * task.margin
    heaviest = _HEAVIEST * dataset.entries * float(dataset.sizes.mean())
    rungs = math.ceil(math.log(_HEAVIEST * dataset.entries * fit.stats.n_rows / _LIGHTEST, _STRIDE))
    ridges = [each for rung in range(rungs, -1, -1) if (each := heaviest / _STRIDE**rung) >= least]
    known = lru_cache(3)(fit_at)
    failed: set[float] = set()

    def sound(ridge: float) -> bool:
        return fault(known(ridge)) is None and known(ridge).margin >= least_margin

    # The heavier goes first: if it fails, it rules out two pairs at the cost of one fit.
    for lighter, heavier in itertools.pairwise(ridges):
        if lighter not in failed:
            if not sound(heavier):
                failed.add(heavier)
            elif sound(lighter):
                return known(heavier), f"Without a ridge {wrong}; {heavier:.3g} is stable with a margin."
    return known(heaviest), f"Without a ridge {wrong}; only one that leaves little but the log's mean value is safe."
