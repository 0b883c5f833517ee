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
from untriad.offline.fits import greedy_under
from untriad.offline.influence import FOLDS
from untriad.offline.learners import Learner, Split, learner_for
from untriad.offline.result import Estimate, Valuation
from untriad.offline.settings import checked
from untriad.offline.statistics import Choice, Statistics
from untriad.offline.valuing import value_of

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
    horizon: int | None = None,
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
    settings = checked(True, discount, average_reward, solver, algorithm, ridge, shrinkage, seed, horizon)
    log = read_log(log).suited_to(features)
    if (fixed := settings.features_for(features, log)) is None:
        from untriad.offline.learned.answers import learn_learned  # it loads the compiler

        learned, weights, estimate = learn_learned(log.as_quantities(), settings, progress)
        return LearnedModel(learned, log.actions, weights, None, estimate.to_dict(), estimate=estimate)
    estimator = Estimator(log, None, fixed, settings, progress)
    splits = _splits(estimator.folds)
    learner = learner_for(estimator, splits)
    found, policies = _held_out(learner, splits, estimator)
    solution = learner.final()
    return model_of(solution.stats, solution.weights, estimator.estimate(found, solution, "learned", policies))


def _splits(folds: list[Statistics]) -> list[Split]:
    return [
        (Statistics(each.dataset, np.logical_not(each.groups), [other for other in folds if other is not each]), each)  # type: ignore[arg-type]
        for each in folds
    ]


def _held_out(learner: Learner, splits: list[Split], estimator: Estimator) -> tuple[Valuation, list[Choice]]:
    """The policies that the same settings learn without each fold, and their mean value on the folds that they lack."""
    if not splits or learner.diverged or not all(stats.finite for split in splits for stats in split):
        return Valuation.unknown(estimator.dataset.n_actions), []
    judging = replace(estimator.settings, ridge=None, shrinkage=None)  # what suits control would only bias the verdict
    policies, values = [], []
    for done, (seen, held_out) in enumerate(splits):
        # The fixed point does not depend on the start, so starting from the whole log's leaks nothing.
        weights = learner.on(seen, estimator.stage(0.45 + 0.05 * done, 0.5 + 0.05 * done))
        policies.append(greedy_under(seen, weights))
        values.append(value_of(held_out, policies[-1], judging, estimator.logged, FOLDS)[0])
        estimator.report(0.5 + 0.05 * done)
    return Valuation.mean(values), policies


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
