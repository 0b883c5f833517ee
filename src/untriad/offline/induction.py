"""Backward induction on a log's fitted model, and the same steps forward from the start states.

With the regression R, the weights for k steps are `wₖ = R(b + N·wₖ₋₁)`, and the rows' importance at step t is
`uₜ = R(Nᵀ·uₜ₋₁)`. Both are sums of a linear map's powers, which soon only repeat themselves at another scale.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from untriad._base.arrays import Floats
from untriad.offline.regression import Regression
from untriad.offline.statistics import Bootstrap, Statistics
from untriad.solvers.krylov import Map

_SPANS = 12  # each costs a pass over the rows' errors
_ACCURACY = 1e-8  # of a sum that skips steps
_HUGE = 1e100
_SQUARED = 512  # weights up to which a map that keeps changing its terms is squared as a matrix
_FOLLOWED = 6  # steps of an unlimited horizon, before the rest is extrapolated
_NEGLIGIBLE = 1e-4  # of the decisions


class Span(NamedTuple):
    """Steps over which a row's error is taken to stay the same. An unlimited horizon is one span."""

    importance: Floats  # summed over the steps
    weights: Floats
    following: Floats | None  # those that value the next state; None at the last step


class Induction:
    """One policy's weights for the task's horizon."""

    def __init__(self, stats: Statistics, bootstrap: Bootstrap, regression: Regression) -> None:
        assert stats.task.horizon is not None
        self._stats, self._bootstrap, self._regress = stats, bootstrap, regression.weights
        self._horizon, self._edges = stats.task.horizon, _edges(stats.task.horizon)
        self._left = [self._horizon - (first + stop - 1) // 2 for first, stop in pairwise(self._edges)]
        self._weights = sums_of_powers(
            lambda each: self._regress(bootstrap.ahead(each)),
            self._regress(stats.rewards),
            [self._horizon, *self._left, *(steps - 1 for steps in self._left)],
        )
        self.weights = self._weights[self._horizon]

    @cached_property
    def _importance(self) -> dict[int, Floats]:
        """Summed over so many first steps. It is carried as visits, since its weights are huge where rows are few."""
        counts, bootstrap = [*self._edges, min(self._stats.task.longest, self._horizon)], self._bootstrap
        visits = sums_of_powers(lambda each: bootstrap.behind(self._regress(each)), bootstrap.readout, counts)
        return {count: self._regress(each) for count, each in visits.items()}

    @property
    def importance(self) -> Floats:
        return self._importance[self._horizon]

    @property
    def spans(self) -> list[Span]:
        sums, weights = self._importance, self._weights
        return [
            Span(sums[stop] - sums[first], weights[left], weights[left - 1] if left > 1 else None)
            for (first, stop), left in zip(pairwise(self._edges), self._left, strict=True)
        ]

    @property
    def beyond_log(self) -> float:
        within = self._importance[min(self._stats.task.longest, self._horizon)]
        return float(np.clip(1 - self._stats.level(within) / (self._stats.level(self.importance) or 1.0), 0, 1))


def _edges(horizon: int) -> list[int]:
    """Spans are short at both ends, where the states that are met and the worth of what is left change fastest."""
    if horizon <= _SPANS:
        return list(range(horizon + 1))
    half = np.maximum(np.geomspace(1, horizon / 2, _SPANS // 2).astype(int), np.arange(1, _SPANS // 2 + 1)).tolist()
    return sorted({0, *half, *(horizon - each for each in half[:-1]), horizon})


def sums_of_powers(apply: Map, first: Floats, counts: Iterable[int]) -> dict[int, Floats]:
    """For each count, the sum of so many of `first`, `apply(first)` and so on. It is NaN once they have blown up.

    When a term is a multiple of an earlier one, whole cycles are skipped. They are found as by Brent (1980).
    """
    found, total, term, done, taken = {}, np.zeros_like(first), first, 0, 0
    squares = _Squares(apply, first.shape)
    for count in sorted(set(counts)):
        earlier, before, since, patience = term, total, 0, 1
        while done < count:
            if not np.abs(term).max() < _HUGE:
                total, done = np.full_like(total, math.nan), count
                break
            if first.size <= min(_SQUARED, taken // 4):
                (total, term), done = squares.advanced(total, term, count - done), count
                break
            cycles = since and (count - done) // since
            if cycles > 1 and (ratio := _ratio(term, earlier, total, count - done, cycles)) is not None:
                powers = ratio ** np.arange(1, cycles + 1)
                total, term, done = total + powers.sum() * (total - before), powers[-1] * term, done + cycles * since
                earlier, before, since = term, total, 0
                continue
            if since == patience:
                earlier, before, since, patience = term, total, 0, 2 * patience
            total, term = total + term, apply(term)
            done, since, taken = done + 1, since + 1, taken + 1
        found[count] = total if np.abs(total).max() < _HUGE else np.full_like(total, math.nan)
    return found


class _Squares:
    """A map's powers for 1, 2, 4, … steps, each with the sum of all lower powers."""

    def __init__(self, apply: Map, shape: tuple[int, ...]) -> None:
        self._apply, self._shape = apply, shape
        self._known: list[tuple[Floats, Floats]] = []

    @np.errstate(over="ignore", invalid="ignore")
    def advanced(self, total: Floats, term: Floats, steps: int) -> tuple[Floats, Floats]:
        if not self._known:
            identity = np.eye(term.size)
            power = np.array([self._apply(each.reshape(self._shape)).ravel() for each in identity])
            self._known.append((power, identity))
        while len(self._known) < steps.bit_length():
            power, lower = self._known[-1]
            self._known.append((power @ power, lower + lower @ power))
        for bit, (power, lower) in enumerate(self._known):
            if steps >> bit & 1:
                total = total + (term.ravel() @ lower).reshape(self._shape)
                term = (term.ravel() @ power).reshape(self._shape)
        return total, term


def _ratio(term: Floats, earlier: Floats, total: Floats, left: int, cycles: int) -> float | None:
    """`term` as a multiple of `earlier`, if that is near enough for the steps that are `left`."""
    ratio = float(np.vdot(term, earlier)) / (float(np.vdot(earlier, earlier)) or 1.0)
    miss, size, summed = (np.linalg.norm(each) for each in (term - ratio * earlier, term, total))
    near = miss * left * cycles <= _ACCURACY * (size * left + summed)
    return ratio if near and cycles * math.log(max(abs(ratio), 1.0)) < math.log(_HUGE) / 2 else None


def beyond_log(stats: Statistics, bootstrap: Bootstrap, regression: Regression, importance: Floats) -> float:
    """Of all decisions in an unlimited horizon, the share that come after the longest episode has stopped.

    A few steps are followed. The rest fade either as the last of those did, or evenly, whichever leaves less.
    """
    task = stats.task
    if task.average or task.margin == 1:
        return 0.0
    if (most := task.discount**task.longest) < _NEGLIGIBLE or not task.ending:
        return most
    left = whole = stats.level(importance) * stats.n_rows
    sums, mass, ratio, steps = bootstrap.readout, 1.0, 0.0, min(task.longest, _FOLLOWED)
    for _ in range(steps):
        sums, left = bootstrap.behind(regression.weights(sums)), left - mass
        mass, ratio = float(sums[-1].sum()), float(sums[-1].sum()) / mass
        if not min(left, mass) > _NEGLIGIBLE:
            return 0.0
    later = task.longest - steps
    as_the_last = left - mass * (later if ratio >= 1 else (1 - ratio**later) / (1 - ratio))
    return float(np.clip(min(as_the_last, left * max(1 - mass / left, 0.0) ** later) / whole, 0, most))
