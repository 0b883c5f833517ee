"""How far each action's value is drawn toward its state's: halfway, once it was seen that many times.

Control needs every action's value, so it takes the amount that predicts best. Evaluation needs one average, in which
the noise of single actions cancels and the bias of shrinkage does not, so it takes far less.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from untriad._base.arrays import Floats
from untriad.offline.fits import Fit, fault
from untriad.offline.statistics import Statistics

SLIGHT = 0.1  # where evaluation starts
PILOT = 10.0  # in control, for the fit whose backups the amounts are compared on

_SLIGHTER = (1e-2, 1e-6)
_NEGLIGIBLE = 0.05  # of a standard error
_EVIDENCE = 2.0  # standard errors by which a shift must stand out to be taken for bias
_TRAPPED = 1.25  # no action's own importance grows so much from one slight amount to the next
_FOR_A_VALUE = (1.0, 10.0, 100.0, 1000.0)
_MORE, _LESS = (30.0, 100.0, 300.0, 1000.0), (3.0, 1.0, 0.1, 0.001)  # than the pilot's


class Path:
    """One policy's fits at each amount of shrinkage, with the ridge of the `first`."""

    def __init__(self, first: Fit) -> None:
        self._first, self._fits = first, {first.shrinkage: first}

    def __getitem__(self, amount: float) -> Fit:
        if amount not in self._fits:
            regression = self._first.stats.regression(amount, self._first.ridge)
            self._fits[amount] = replace(self._first, shrinkage=amount, regression=regression).solved()
        return self._fits[amount]

    def start(self) -> Fit:
        """A slight shrinkage, or one observation's worth where the policy is trapped.

        An action that was seen once, and led back to its own state, is an endless loop that only shrinkage leads out
        of. Where the policy meets one, the rows' importance keeps growing as the shrinkage falls.
        """
        slight, more = self[SLIGHT], self[_FOR_A_VALUE[0]]
        if fault(slight):
            return self._first
        return more if not fault(more) and _trapped(slight, more) and _trapped(self[_SLIGHTER[0]], slight) else slight

    def unbiased(self, fit: Fit, variance: float) -> Fit:
        """Less and less shrinkage, until its bias no longer matters or the policy is trapped."""
        for amount in _SLIGHTER if fit.shrinkage == SLIGHT else ():
            other = self[amount]
            if fault(other) or (other.value - fit.value) ** 2 <= _NEGLIGIBLE**2 * variance or _trapped(other, fit):
                break
            fit = other
        return fit

    def best(self, fit: Fit, variance: float) -> Fit:
        """The fit with the least estimated squared error, given an unbiased one and its variance."""
        if not (0 < variance < np.inf and fit.leaning > 0):
            return fit
        best, lowest = fit, variance if _possible(fit) else np.inf
        for amount in _FOR_A_VALUE:
            if amount <= fit.shrinkage or not _possible(other := self[amount]):
                continue
            shift = (other.value - fit.stats.task.clipped(fit.value)) ** 2
            if not shift < lowest + _EVIDENCE**2 * variance:
                break
            left = variance * (other.leaning / fit.leaning) ** 2
            # The shift holds the noise that was removed, as well as the bias. Only what noise cannot explain counts.
            if (error := max(shift - _EVIDENCE**2 * (variance - left), 0.0) + left) < lowest:
                best, lowest = other, error
        return best


def _trapped(less: Fit, more: Fit) -> bool:
    return not less.leaning <= _TRAPPED * more.leaning


def _possible(fit: Fit) -> bool:
    return fault(fit) is None and np.isclose(fit.stats.task.clipped(fit.value), fit.value, rtol=1e-9, atol=0).item()


def for_policy(pilot: Fit, folds: list[tuple[Statistics, Statistics]]) -> float:
    """The amount with which the regression best predicts the pilot's backups on rows that it has not seen."""
    centred = pilot.weights - pilot.stats.flat  # so that the rewards' level costs no digits

    def backups(stats: Statistics) -> Floats:
        own = (
            stats.bootstrap(pilot.bootstrap.choice).ahead(pilot.weights)
            + stats.rewards
            - stats.gram.times(pilot.stats.flat)
        )
        if stats.task.average:  # the fold took its own mean prediction for the rate
            own += stats.mean * (stats.level(centred) - pilot.stats.level(centred))
        return own

    whole = backups(pilot.stats)
    sums = [backups(held_out) for _, held_out in folds]

    @cache
    def loss(amount: float) -> float:
        total = 0.0
        for (seen, held_out), unseen in zip(folds, sums, strict=True):
            weights = seen.regression(amount, pilot.ridge).weights(whole - unseen)
            total += float(np.vdot(weights, held_out.gram.times(weights) - 2 * unseen))
        return total

    best = PILOT
    for amounts in (_MORE, _LESS):
        for amount in amounts:
            if not loss(amount) < loss(best):
                break
            best = amount
        if best != PILOT:
            break
    return best
