"""What `evaluate` and `learn` share: features and solver for a log, and the estimate that they hand back."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from untriad._base.errors import InputError
from untriad._base.interrupts import Progress
from untriad._base.status import Status
from untriad.features.choosing import LogFeatures
from untriad.logs import Log
from untriad.offline.cautions import misjudged_logger, with_cautions
from untriad.offline.dataset import Dataset
from untriad.offline.design import LogDesign
from untriad.offline.fits import Fit, Plan
from untriad.offline.importance_sampling import importance_sampling
from untriad.offline.influence import FOLDS
from untriad.offline.result import Estimate, Measured, Valuation
from untriad.offline.segments import Starts
from untriad.offline.settings import Settings
from untriad.offline.statistics import MOST_MOMENTS, Choice, Statistics, given
from untriad.offline.valuing import assess, on_policy_fit, value_of
from untriad.policies.policy import Policy

_HELD_BYTES = 200_000_000  # of features
_QUICK_BLOCKS, _MOST_BLOCKS = 2**21, 2**24  # entries of the actions' dense Σφφᵀ
_SAMPLED_ROWS = 2**21  # for importance sampling
_NARROW = 300  # features in the pilot of a log that has too many


class Estimator:
    """`pilot` is the whole log, or as much of it as the solver can hold."""

    def __init__(
        self, log: Log, policy: Policy | None, features: LogFeatures, settings: Settings, progress: Progress | None
    ) -> None:
        self.log, self.settings, self._progress = log, settings, progress
        self.report(0.0)
        self.features, distinct, tabular = features
        cells = self.features.size if tabular else 1
        self.task = settings.task(log, cells)

        def dataset() -> Dataset:
            return Dataset(log, self.features, policy, self.task, tabular, settings.seed)

        self.dataset = whole = dataset()
        whole.countable |= distinct is not None and distinct <= min(log.n_rows // 2, _HELD_BYTES // whole.row_bytes)
        share = 1.0 if whole.countable else min(_HELD_BYTES // whole.row_bytes / log.n_rows, 1.0)
        size, actions = self.features.size, whole.n_actions
        blocks = 0 if whole.tabular or whole.thin else size**2 * actions
        wide = blocks > (_MOST_BLOCKS if whole.dense else _QUICK_BLOCKS)
        self.solver = settings.solver
        if self.solver == "auto":
            quick = not wide and (share == 1 or (size + 1) * actions <= MOST_MOMENTS)
            self.solver = "batch" if quick and not settings.stepwise else "stream"
        elif self.solver == "batch" and blocks > _MOST_BLOCKS:
            raise InputError(
                f"{size:,} features for each of {actions:,} actions are too many for the batch solver. "
                "Use the stream solver, or fewer features."
            )
        if share == 1:
            whole.hold()
        # The batch solver evaluates a policy in a few passes, however long the log. All else takes many.
        some = whole
        if share < 1 and (self.solver == "stream" or policy is None):
            some = dataset()
            some.hold(share)
        if wide and self.solver == "stream":
            some.narrow(min(math.isqrt(_QUICK_BLOCKS // actions), _NARROW))
        self.folds: list[Statistics] = []  # of the pilot, in control
        if policy is None and some.n_groups >= FOLDS:
            self.folds = [Statistics(some, np.arange(some.n_groups) % FOLDS == each) for each in range(FOLDS)]
        self.pilot = Statistics(some, None, self.folds)
        self.report(0.15)
        seen = self.task.observed if self.task.average or self.task.margin == 1 else None  # nothing is bootstrapped
        self.logged = self.task.clipped(self.logged_fit.value) if seen is None else seen
        self.report(0.25)

    @cached_property
    def logged_fit(self) -> Fit:
        return on_policy_fit(self.pilot, self.settings)

    def stage(self, start: float, stop: float) -> Callable[[float], None]:
        """Reports of the share of one stage that is done."""
        return lambda done: self.report(start + (stop - start) * done)

    def report(self, done: float) -> None:
        if self._progress is not None:
            self._progress(done, 1.0)

    def streamed(self, pilot: Fit) -> tuple[Fit, float]:
        """The fit and the value after the engine has run over the whole log, from the pilot's fit."""
        from untriad.offline.stream import solve_stream  # it loads the compiler

        design, algorithm = LogDesign(self.dataset, pilot), replace(self.settings.algorithm, ridge=pilot.ridge)
        if pilot.status == Status.DIVERGED:
            design.initial_weights, design.initial_rate = np.zeros(design.n_features), 0.0
        solution = solve_stream(
            design,
            algorithm,
            self.task.discount,
            seed=self.settings.seed,
            progress=lambda done, total: self.report(0.6 + 0.4 * done / total),
        )
        fit = replace(pilot, weights=design.table(solution), status=solution.status)
        return fit, fit.value if solution.reward_rate is None else solution.reward_rate

    def estimate(self, found: Valuation, fit: Fit | Plan, name: str, policies: list[Choice]) -> Estimate:
        """`policies` are those that were valued: one, or one for each fold."""
        task, algorithm = self.task, self.settings.algorithm
        logged = self.logged if task.observed is None else task.observed
        valued = math.isfinite(found.value) and fit.status != Status.DIVERGED
        estimate = Estimate.of(
            found,
            self.log,
            task,
            self.pilot.mean[-1] / self.pilot.n_rows,
            logged_value=logged,
            ridge=fit.ridge,
            ridge_reason=fit.ridge_reason,
            shrinkage=fit.shrinkage,
            status=fit.status,
            solver=self.solver,
            policy=name,
            held_out=algorithm.control,
            algorithm=algorithm.name,
            features=self.features.kind,
            n_features=self.features.size,
            improvement=self._improvement(found, logged) if valued and algorithm.control else None,
            importance_sampling=self._sampled(policies) if valued else None,
        )
        self.report(1.0)
        return with_cautions(estimate, found.value, self.log, task, self._cautions(estimate))

    def _improvement(self, found: Valuation, logged: float) -> Measured:
        """The two values rest on the same rows and err together, so to add their variances is on the safe side."""
        task, error = self.task, 2 * self.task.observed_error
        if not math.isfinite(error):
            own = assess(self.logged_fit, self.settings.seed, covered=True)[0]
            error = (own.high - own.low) / 2
        error = math.hypot(error, self.logged - logged)  # the fit may misjudge the learned policy as far as the logger
        value, low, high = (task.clipped(each) for each in (found.value, found.low, found.high))
        gain, most = value - logged, task.bounds[1] - task.bounds[0]
        ends = max(gain - math.hypot(value - low, error), -most), min(gain + math.hypot(high - value, error), most)
        return Measured(gain, ends)

    def _sampled(self, policies: list[Choice]) -> Measured | None:
        """Importance sampling with the log's own propensities, on as many whole episodes as memory allows."""
        if self.task.average or next(self.log.chunks(1)).propensities is None:
            return None
        dataset, columns = self.pilot.dataset, []
        groups = math.ceil(dataset.n_groups * _SAMPLED_ROWS / self.pilot.n_rows)
        for whole in dataset.batches():
            batch = whole.only(whole.group < min(groups, dataset.n_groups))
            assert batch.propensities is not None
            chances = [policy(batch.states)[batch.at, batch.actions] for policy in policies]
            ratios = np.choose(batch.group % len(policies), chances) / batch.propensities
            columns.append((batch.first, ~batch.going, ratios, batch.rewards))
        return importance_sampling(self.task, *map(np.concatenate, zip(*columns, strict=True)))

    def _cautions(self, estimate: Estimate) -> Iterator[str]:
        dataset = self.pilot.dataset
        if dataset.share == 1:
            yield from misjudged_logger(self.logged, estimate, self.task)
        if dataset.share < 1:
            yield f"The settings and the interval come from a random {dataset.share:.1%} of the log, which widens it."
        if dataset.leading is not None:
            yield f"The settings and the interval come from a fit to the {len(dataset.leading) - 1} most used features."
        if self.solver == "batch" and self.settings.stepwise:
            yield "The batch solver takes no steps, so step sizes, target rates and radii had no effect."


class FixedEvaluator:
    """Values on a table, or on features that the user named."""

    def __init__(self, log: Log, features: LogFeatures, settings: Settings, progress: Progress) -> None:
        self._log, self._features, self._settings = log, features, settings

    def estimate(self, policy: Policy, starts: Starts | None, progress: Progress) -> Estimate:
        estimator = Estimator(self._log, policy, self._features, self._settings, progress)
        found, fit = value_of(estimator.pilot, given, self._settings, estimator.logged)
        if estimator.solver == "stream":
            fit, value = estimator.streamed(fit)
            found = found.moved(value)
        return estimator.estimate(found, fit, policy.name, [given])
