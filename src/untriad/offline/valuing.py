"""A policy's value on a log or a fold of it, with its interval."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from untriad._base.arrays import Floats
from untriad._base.status import Status
from untriad.offline import shrinkage
from untriad.offline.fits import Fit, fault, fit_policy, greedy_under, steadied
from untriad.offline.influence import assess
from untriad.offline.settings import Settings
from untriad.offline.statistics import Choice, Statistics, given

_STATES_ONLY = 1e12  # a shrinkage that leaves no difference between actions
_MOST_UNCOVERED = 0.9


@dataclass(frozen=True, eq=False)
class Valuation:
    value: float
    low: float
    high: float
    errors: Floats  # of the value, under resampling
    decisions: Floats  # A: the policy's shares of the actions
    unsupported: Floats  # A: the parts of those that the log does not support

    @classmethod
    def unknown(cls, actions: int) -> "Valuation":
        return cls(math.nan, math.nan, math.nan, np.zeros(0), *np.full((2, actions), math.nan))

    @classmethod
    def mean(cls, folds: list["Valuation"]) -> "Valuation":
        """Folds learn from each other's rows, so their errors are not independent. So the ends are just averaged."""
        errors = np.concatenate([each.errors for each in folds])
        means = {
            name: np.mean([vars(each)[name] for each in folds], axis=0) for name in vars(folds[0]) if name != "errors"
        }
        return cls(errors=errors, **means)

    def moved(self, value: float) -> "Valuation":
        """With another estimate of the same value, which the interval then holds too."""
        return Valuation(
            value, min(self.low, value), max(self.high, value), self.errors, self.decisions, self.unsupported
        )


def value_of(
    stats: Statistics, choice: Choice, settings: Settings, logged: float, folds: int = 1
) -> tuple[Valuation, Fit, str]:
    """Also the fit that gave the value, and the reason for its ridge. `logged` is the logged policy's value.

    A value that will be averaged over `folds` has less noise to shrink away.
    """
    algorithm, bootstrap = settings.evaluator, stats.bootstrap(choice)
    amount = shrinkage.SLIGHT if settings.shrinkage is None else settings.shrinkage
    fit, reason = with_ridge(
        lambda ridge: fit_policy(stats, algorithm, choice, bootstrap, amount, ridge), settings.ridge
    )
    if fit.status == Status.DIVERGED:
        return Valuation.unknown(stats.shape[1]), fit, reason
    # The interval is that of a fit with next to no shrinkage, so shrinkage cannot bias it.
    path = shrinkage.Path(fit, algorithm)
    plain = path.start()
    found = assess(plain, settings.seed)
    if (plainer := path.unbiased(plain, found.variance)) is not plain:
        plain, found = plainer, assess(plainer, settings.seed)
    if settings.shrinkage is None:
        fit = path.best(plain, found.variance / folds)
    slight = path[shrinkage.SLIGHT]
    bias = abs(plain.value - slight.value) if plain.shrinkage > slight.shrinkage and not fault(slight) else 0.0
    # Unsupported decisions count as ordinary ones. They may be as far from ordinary as the supported ones are.
    share = min(found.uncovered, _MOST_UNCOVERED)
    doubt = bias + (share / (1 - share) * abs(stats.task.clipped(plain.value) - logged) if share else 0.0)
    about = Valuation(
        plain.value, found.low - doubt, found.high + doubt, found.errors, found.decisions, found.unsupported
    )
    return about.moved(fit.value), fit, reason


def with_ridge(fit_at: Callable[[float], Fit], ridge: float | None, least: float = 0.0) -> tuple[Fit, str]:
    return steadied(fit_at, least) if ridge is None else (fit_at(ridge), "The ridge was given.")


def on_policy_value(stats: Statistics, settings: Settings) -> float:
    """The logged policy's value as the features see it, from a fit of the states' values."""
    if stats.task.observed is not None and (stats.task.average or stats.task.margin == 1):  # nothing is bootstrapped
        return stats.task.observed

    # Any policy will do, since all actions have the state's value. This one's sums are needed anyway.
    choice = greedy_under(stats, stats.flat) if stats.dataset.policy is None else given
    bootstrap = stats.bootstrap(choice)
    fit, _ = steadied(lambda ridge: fit_policy(stats, settings.evaluator, choice, bootstrap, _STATES_ONLY, ridge))
    return stats.task.clipped(fit.value)
