"""`learn`."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from untriad._base.arrays import Flags, Floats
from untriad._base.interrupts import Progress
from untriad._base.status import Status
from untriad.algorithms import Algorithm
from untriad.algorithms.schedules import AUTO, Auto
from untriad.logs import read_log
from untriad.model import Model
from untriad.offline.estimator import Estimator
from untriad.offline.fits import Fit, fault, fit_control, greedy_under, with_ridge
from untriad.offline.influence import FOLDS
from untriad.offline.result import Estimate, Valuation
from untriad.offline.settings import Settings, checked
from untriad.offline.shrinkage import PILOT, for_policy
from untriad.offline.statistics import Statistics
from untriad.offline.valuing import value_of

_LIGHTER = 100  # than the pilot's ridge: the least that is tried at another shrinkage
_BELOW = 1e-9  # of the values' size: enough to lose a tie


@dataclass(eq=False, repr=False)
class LearnedModel(Model):
    """A model fresh from `learn`. Once saved and loaded, it keeps the numbers of `estimate` in `info`."""

    estimate: Estimate = field(kw_only=True)


def learn(
    log: Any,
    *,
    discount: float | None = None,
    average_reward: bool = False,
    features: Any = AUTO,
    solver: str = AUTO,
    algorithm: Algorithm | str | None = None,
    ridge: float | Auto = AUTO,
    shrinkage: float | Auto = AUTO,
    seed: int = 0,
    progress: Progress | None = None,
) -> LearnedModel:
    """The greedy policy that the whole log suggests. `model.estimate` is its value, from held-out episodes.

    The options are those of `evaluate`. `algorithm` is a `QLearning` or a `DifferentialQLearning`.
    """
    settings = checked(True, discount, average_reward, solver, algorithm, ridge, shrinkage, seed)
    log = read_log(log).suited_to(features)
    if (fixed := settings.features_for(features, log)) is None:
        from untriad.offline.learned.answers import learn_learned  # it loads the compiler

        learned, weights, estimate = learn_learned(log, settings, progress)
        return LearnedModel(learned, log.actions, weights, None, estimate.to_dict(), estimate=estimate)
    estimator = Estimator(log, None, fixed, settings, progress)
    stats = estimator.pilot
    folds = _splits(estimator.folds)
    fit = _controlled(stats, settings, PILOT if settings.shrinkage is None else settings.shrinkage)
    if settings.shrinkage is None and fit.status != Status.DIVERGED and (amount := for_policy(fit, folds)) != PILOT:
        fit = _controlled(stats, settings, amount, fit)
    estimator.report(0.45)
    found = _held_out(fit, folds, estimator)
    if estimator.solver == "stream":
        fit, _ = estimator.streamed(fit)
    elif stats.dataset is not estimator.dataset and fit.status != Status.DIVERGED:
        whole = Statistics(estimator.dataset)
        refit = fit_control(whole, settings.algorithm, fit.shrinkage, fit.ridge, fit.weights)
        fit = replace(refit, ridge_reason=fit.ridge_reason)
        if fault(fit) and settings.ridge is None:
            fit = _controlled(whole, settings, fit.shrinkage)
    return model_of(fit.stats, fit.weights, estimator.estimate(found, fit, "learned"))


def _controlled(stats: Statistics, settings: Settings, shrinkage: float, pilot: Fit | None = None) -> Fit:
    """Each fit starts from the last that converged. A `pilot` on the same rows shows which ridges are far too light."""
    start = pilot.weights if pilot is not None and pilot.status == Status.CONVERGED else None

    def fit_at(ridge: float) -> Fit:
        nonlocal start
        fit = fit_control(stats, settings.algorithm, shrinkage, ridge, start)
        if fit.status != Status.CONVERGED and start is not None and not ridge:  # the start must not cost a ridge
            fit = fit_control(stats, settings.algorithm, shrinkage, ridge)
        start = fit.weights if fit.status == Status.CONVERGED else None
        return fit

    return with_ridge(stats, fit_at, settings.ridge, 0.0 if pilot is None else pilot.ridge / _LIGHTER)


def _splits(folds: list[Statistics]) -> list[tuple[Statistics, Statistics]]:
    """Pairs of the rows to learn from and the rows held out."""
    return [
        (Statistics(each.dataset, np.logical_not(each.groups), [other for other in folds if other is not each]), each)  # type: ignore[arg-type]
        for each in folds
    ]


def _held_out(fit: Fit, folds: list[tuple[Statistics, Statistics]], estimator: Estimator) -> Valuation:
    """The mean value of the policies that the same settings learn without each fold, on that fold."""
    settings = estimator.settings
    ending = all(stats.finite for fold in folds for stats in fold)
    if not folds or not ending or fit.status == Status.DIVERGED:
        return Valuation.unknown(fit.stats.shape[1])
    judging = replace(settings, ridge=None, shrinkage=None)  # what suits control would only bias the verdict
    values = []
    for done, (seen, held_out) in enumerate(folds):
        # The fixed point does not depend on the start, so starting from the whole log's leaks nothing.
        own = fit_control(seen, settings.algorithm, fit.shrinkage, fit.ridge, fit.weights)
        if own.status != Status.CONVERGED:
            own = _controlled(seen, replace(settings, ridge=None), fit.shrinkage)
        values.append(value_of(held_out, greedy_under(seen, own.weights), judging, estimator.logged, FOLDS)[0])
        estimator.report(0.45 + 0.05 * (done + 1))
    return Valuation.mean(values)


def model_of(stats: Statistics, weights: Floats, estimate: Estimate) -> LearnedModel:
    dataset = stats.dataset
    if estimate.status == Status.DIVERGED:  # no such weights may pass for values
        weights = np.zeros_like(weights)
    features, one = dataset.features.weights_of_one()
    table = one[:, None] * weights[-1]
    table[: len(weights) - 1] += weights[:-1]
    allowed = _allowed(stats)
    if dataset.tabular:
        # An untried action has its state's value, which can tie with the best that was tried.
        tried = stats.mean[:-1] > 0
        best = np.where(tried, table, -np.inf).max(axis=1, keepdims=True)
        lower = best - _BELOW * (np.abs(table).max() or 1.0)
        table = np.where(tried | np.isinf(best), table, np.minimum(table, lower))
    elif not (tried := stats.mean[-1] > 0).all():
        # The mean of the tried actions is never above their best.
        lower = table[:, tried].mean(axis=1) - _BELOW * (stats.size(weights) or 1.0) * one
        table[:, ~tried] = lower[:, None]
    return LearnedModel(features, dataset.log.actions, table, allowed, estimate.to_dict(), estimate=estimate)


def _allowed(stats: Statistics) -> Flags | None:
    """For a table, the actions that the log ever allows in each state."""
    if not stats.dataset.tabular:
        return None
    states = next(stats.dataset.batches()).states
    return None if states.allowed is None else states.features[:, :-1].T @ states.allowed.astype(float) > 0
