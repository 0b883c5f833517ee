"""A policy's value on a log or a fold of it, with an interval from each row's influence on it."""

from dataclasses import replace
from functools import partial

import numpy as np

from untriad._base.status import Status
from untriad.offline import shrinkage
from untriad.offline.coverage import Coverage
from untriad.offline.fits import Fit, fault, fit_policy, greedy_under, with_ridge
from untriad.offline.influence import Influence
from untriad.offline.products import blocks, rows_of
from untriad.offline.result import Valuation
from untriad.offline.settings import Settings
from untriad.offline.statistics import Choice, Statistics, given

_STATES_ONLY = 1e12  # a shrinkage that leaves no difference between actions
_MOST_UNCOVERED = 0.9


def value_of(
    stats: Statistics, choice: Choice, settings: Settings, logged: float, folds: int = 1
) -> tuple[Valuation, Fit]:
    """Also the fit that gave the value. `logged` is the logged policy's value.

    A value that will be averaged over `folds` has less noise to shrink away.
    """
    algorithm, bootstrap = settings.evaluator, stats.bootstrap(choice)
    amount = shrinkage.SLIGHT if settings.shrinkage is None else settings.shrinkage
    fit = with_ridge(stats, partial(fit_policy, stats, algorithm, bootstrap, amount), settings.ridge)
    if fit.status == Status.DIVERGED:
        return Valuation.unknown(stats.shape[1]), fit
    # The interval is that of a fit with next to no shrinkage, so shrinkage cannot bias it.
    path = shrinkage.Path(fit)
    plain = path.start()
    found = _assess(plain, settings.seed)
    if (plainer := path.unbiased(plain, found.variance)) is not plain:
        plain, found = plainer, _assess(plainer, settings.seed)
    if settings.shrinkage is None:
        fit = path.best(plain, found.variance / folds)
    slight = path[shrinkage.SLIGHT]
    bias = abs(plain.value - slight.value) if plain.shrinkage > slight.shrinkage and not fault(slight) else 0.0
    # Unsupported decisions count as ordinary ones. They may be as far from ordinary as the supported ones are.
    share = min(float(found.unsupported.sum()), _MOST_UNCOVERED)
    doubt = bias + (share / (1 - share) * abs(stats.task.clipped(plain.value) - logged) if share else 0.0)
    return replace(found, low=found.low - doubt, high=found.high + doubt).moved(fit.value), fit


def on_policy_value(stats: Statistics, settings: Settings) -> float:
    """The logged policy's value as the features see it, from a fit of the states' values."""
    if stats.task.observed is not None and (stats.task.average or stats.task.margin == 1):  # nothing is bootstrapped
        return stats.task.observed

    # Any policy will do, since all actions have the state's value. This one's sums are needed anyway.
    choice = greedy_under(stats, stats.flat) if stats.dataset.policy is None else given
    fit_at = partial(fit_policy, stats, settings.evaluator, stats.bootstrap(choice), _STATES_ONLY)
    return stats.task.clipped(with_ridge(stats, fit_at, None).value)


def _assess(fit: Fit, seed: int) -> Valuation:
    """The interval for sampling error alone, from one pass over the fit's rows."""
    stats, task, value = fit.stats, fit.stats.task, fit.value
    coverage, totals = Coverage(stats, seed), Influence(stats.dataset.n_groups)
    n_starts, known = 0.0, None
    for batch in stats.batches():
        states = batch.states
        if known is not states:
            known, policy = states, fit.bootstrap.choice(states)
            q_values, weights = states.features @ fit.weights, states.features @ fit.importance.point
            values = np.einsum("sa,sa->s", q_values, policy)
            leverages = np.zeros(q_values.shape)
            for action, column in enumerate(leverages.T):
                rows = np.arange(len(column)) if stats.dataset.countable else batch.at[batch.actions == action]
                for block in blocks(len(rows), states.features):
                    some = rows_of(states.features, rows[block])
                    column[rows[block]] = np.minimum(fit.regression.leverage(some, action), 1)
            if not task.average:
                n_starts += states.starts.sum()
                totals.starts += states.starts @ (values - value) ** 2
        pairs = batch.at.astype(np.intp) * stats.shape[1] + batch.actions
        errors = batch.rewards + task.discount * batch.going * values.take(batch.to) - q_values.take(pairs)
        omega = weights.take(pairs)
        totals.add(batch.group, omega, errors - value * task.average, leverages.take(pairs))
        coverage.add(states, policy, np.bincount(batch.to, task.discount * batch.going * omega, len(values)))
    totals.starts /= max(n_starts * (n_starts - 1), 1)
    low, high, variance, errors = totals.interval(task.spread, seed)
    if not fit.importance.settled:  # the rows' influence is then unknown
        low, high = -np.inf, np.inf
    return Valuation(value, value + low, value + high, errors, *coverage.shares(), variance)
