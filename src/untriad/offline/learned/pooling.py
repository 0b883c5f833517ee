"""The folds' doubly robust values as one, with an interval for sampling error and for our own approximation."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from untriad._base.arrays import Floats
from untriad._base.interrupts import Progress
from untriad.logs import Log
from untriad.offline.influence import FOLDS, Influence
from untriad.offline.learned.doubly_robust import FoldValue, Target
from untriad.offline.learned.simulator import Ensemble
from untriad.offline.result import Measured, Valuation
from untriad.offline.task import Task

_UNCORRECTED = 1 / 3  # of the correction: the importance is approximate too, so some of the model's error remains


@dataclass(frozen=True, eq=False)
class PooledValue:
    modelled: float
    moves: Floats  # of the value, by each group of rows; their sum is the correction
    starts: Floats  # the values of the start states
    noise: float  # the variance that the model's paths add
    low: float  # the interval's ends about the value, for sampling error alone
    high: float
    errors: Floats  # under resampling
    decisions: Floats
    unsupported: Floats
    stakes: float  # how far returns may be from the model's, where nothing is known
    ridge: float
    margin: float

    @property
    def value(self) -> float:
        return self.modelled + float(self.moves.sum())

    @property
    def shrunk(self) -> float:
        """With the correction scaled by the share of its square that is not noise, which has the least error."""
        correction = float(self.moves.sum())
        return self.modelled + (correction and correction / (1 + _variance(self.moves / correction)))

    def valuation(self, logged: "PooledValue") -> Valuation:
        low, high = (self._widened(each, logged) for each in (self.low, self.high))
        return Valuation(self.value, self.value - low, self.value + high, self.errors, self.decisions, self.unsupported)

    def over(self, logged: "PooledValue", logged_value: float, task: Task) -> Measured:
        """The gain over the logged policy. Both rest on the same rows and starts, so much of their noise cancels."""
        paired = (
            _variance(self.moves - logged.moves) + _start_variance(self.starts - logged.starts, task) + logged.noise
        )
        saved = stdtrit(len(self.moves) - 1, 0.975) ** 2 * (
            _variance(self.moves) + _start_variance(self.starts, task) - paired
        )
        # `logged_value` may be the log's own mean return, which differs from the fitted one by its own noise.
        saved -= (logged.value - logged_value) ** 2
        low, high = (self._widened(math.sqrt(max(each**2 - saved, 0.0)), logged) for each in (self.low, self.high))
        ends = (task.clipped(each) - logged_value for each in (self.value, self.value - low, self.value + high))
        return Measured(next(ends), (next(ends), next(ends)))

    def _widened(self, sampling: float, logged: "PooledValue") -> float:
        stakes = max(self.stakes, logged.stakes)
        return math.hypot(sampling, _UNCORRECTED * self.moves.sum(), self.unsupported.sum() * stakes)


def pooled_value(
    log: Log, ensemble: Ensemble, targets: list[Target], task: Task, ridge: float | None, seed: int, progress: Progress
) -> PooledValue:
    """Each fold values its own target. The last step is a pass over the whole log, not just the sample."""
    sample, folds = ensemble.sample, []
    for fold, target in enumerate(targets):
        folds.append(FoldValue(ensemble, fold, target, task, ridge, seed))
        progress(fold + 1, 2 * FOLDS)
    influence, done = Influence(sample.groups.count), 0
    for rows in sample.stream(log):
        for fold, each in enumerate(folds):
            group, importance, errors, deviations = each.corrections(rows.only(rows.fold == fold))
            unit = np.maximum(deviations, np.abs(errors) * 1e-6 + 1e-300)  # in its units, all errors can be pooled
            influence.add(group, importance * unit / log.n_rows, errors / unit, np.zeros(len(group)))
        done += len(rows)
        progress(log.n_rows + done, 2 * log.n_rows)

    shares = np.array([each.share for each in folds])

    def mean(name: str) -> Floats:
        return shares @ [getattr(each, name) for each in folds]

    starts = [each.values(each.starts) for each in folds]
    values = np.concatenate(starts) if sample.groups.by_episode else np.mean(starts, axis=0)
    noise = float(shares**2 @ [each.noise for each in folds])
    influence.starts = noise + _start_variance(values, task)
    low, high, _, errors = influence.interval(1.0, seed)
    stakes = max(task.spread * mean("horizon"), 0.0 if task.average else mean("deviation"))
    return PooledValue(
        modelled=float(mean("value")),
        moves=influence.moves,
        starts=values,
        noise=noise,
        low=-low,
        high=high,
        errors=errors,
        decisions=mean("decisions"),
        unsupported=mean("unsupported"),
        stakes=float(stakes),
        ridge=max(each.ridge for each in folds),
        margin=min(each.margin for each in folds),
    )


def _variance(moves: Floats) -> float:
    return float(len(moves) * moves.var(ddof=1))


def _start_variance(values: Floats, task: Task) -> float:
    """Of a mean over the start states, from which of them were drawn."""
    return 0.0 if task.average or len(values) < 2 else float(values.var(ddof=1) / len(values))
