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
from untriad.offline.statistics import STATES_ONLY, Choice, Statistics, given

_GUESSWORK = 0.25  # the share of unsupported decisions from which a value is little more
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
    # The interval is that of a fit with no ridge and next to no shrinkage, so that neither can bias it.
    free = fit_policy(stats, algorithm, bootstrap, amount, 0.0) if fit.ridge else fit
    if fit.ridge and fault(free):
        return _beside_unstable(fit, free, logged, settings.seed), fit
    path = shrinkage.Path(free)
    plain, bias = free, 0.0
    found, guess = assess(plain, settings.seed) if folds > 1 else (None, 0.0)
    if found is None or found.unsupported.sum() < _GUESSWORK:  # a fold that is mostly a guess has graver doubts
        if (plain := path.start()) is not free or found is None:
            found, guess = assess(plain, settings.seed)
        if (plainer := path.unbiased(plain, found.variance)) is not plain:
            plain, (found, guess) = plainer, assess(plainer, settings.seed)
        if settings.shrinkage is None and not fit.ridge:
            fit = replace(path.best(plain, found.variance / folds), ridge_reason=fit.ridge_reason)
        slight = path[shrinkage.SLIGHT]
        bias = abs(plain.value - slight.value) if plain.shrinkage > slight.shrinkage and not fault(slight) else 0.0
    return _widened(found, bias + _doubt(found, guess, stats.task.clipped(plain.value) - logged)).moved(fit.value), fit


def _doubt(found: Valuation, guess: float, gain: float) -> float:
    """Unsupported decisions count as ordinary ones. They may also be as far from that as the supported ones are."""
    share = min(float(found.unsupported.sum()), _MOST_UNCOVERED)
    return max(guess, share / (1 - share) * abs(gain)) if share else 0.0


def _widened(found: Valuation, doubt: float) -> Valuation:
    return replace(found, low=found.low - doubt, high=found.high + doubt)


def _beside_unstable(fit: Fit, free: Fit, logged: float, seed: int) -> Valuation:
    """No run reaches the fixed point without a ridge, but it may still exist, and then it shows the ridge's bias."""
    found, guess = assess(fit, seed)
    if not (free.gap <= 1e-6 * free.stats.size(free.weights) and fit.stats.task.clipped(free.value) == free.value):
        return _widened(found, np.inf)
    other = assess(free, seed, covered=True)[0]
    found = replace(found, low=min(found.low, other.low), high=max(found.high, other.high))
    return _widened(found, _doubt(found, guess, fit.stats.task.clipped(fit.value) - logged))


def on_policy_fit(stats: Statistics, settings: Settings) -> Fit:
    """The logged policy's values as the features see them, from a fit of the states' values."""
    # Any policy will do, since all actions have the state's value. This one's sums are needed anyway.
    choice = greedy_under(stats, stats.flat) if stats.dataset.policy is None else given
    fit_at = partial(fit_policy, stats, settings.evaluator, stats.bootstrap(choice), STATES_ONLY)
    return with_ridge(stats, fit_at, None)


def assess(fit: Fit, seed: int, *, covered: bool = False) -> tuple[Valuation, float]:
    """The interval for sampling error alone, from one pass over the fit's rows, and what unsupported decisions may add.

    If the policy is known to be `covered`, none are looked for.
    """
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
        if not covered:
            coverage.add(states, policy, np.bincount(batch.to, task.discount * batch.going * omega, len(values)))
    totals.starts /= max(n_starts * (n_starts - 1), 1)
    low, high, variance, errors = totals.interval(task.spread, seed)
    if not fit.importance.settled:  # the rows' influence is then unknown
        low, high = -np.inf, np.inf
    shares = np.zeros((2, stats.shape[1])) if covered else coverage.shares()
    found = Valuation(value, value + low, value + high, errors, shares[0], shares[1], totals.moves, 0.0, variance)
    return found, coverage.guess(fit, found.unsupported.sum()) if found.unsupported.any() else 0.0
