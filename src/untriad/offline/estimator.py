"""What `evaluate` and `learn` share: features and solver for a log, and the estimate that they hand back."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from untriad._base.errors import InputError
from untriad._base.interrupts import Progress
from untriad._base.status import Status
from untriad.features.choosing import features_for_log
from untriad.logs import Log
from untriad.offline.dataset import Dataset
from untriad.offline.design import LogDesign
from untriad.offline.fits import Fit
from untriad.offline.result import POORLY_COVERED, Estimate, Valuation
from untriad.offline.settings import Settings
from untriad.offline.statistics import MOST_MOMENTS, Statistics
from untriad.offline.task import survey
from untriad.offline.valuing import on_policy_value
from untriad.policies.policy import Policy

FOLDS = 3

_HELD_BYTES = 200_000_000  # of features
_QUICK_BLOCKS, _MOST_BLOCKS = 2**21, 2**24  # entries of the actions' dense Σφφᵀ
_NARROW = 300  # features in the pilot of a log that has too many
_CLEAR = 4.0  # standard errors


class Estimator:
    """`pilot` is the whole log, or as much of it as the solver can hold."""

    def __init__(
        self, log: Log, policy: Policy | None, features: Any, settings: Settings, progress: Progress | None
    ) -> None:
        self.log, self.settings, self._progress = log, settings, progress
        self.report(0.0)
        self.task = survey(log, settings.discount, settings.algorithm.differential)
        self.features, distinct = features_for_log(features, log, settings.seed)
        # A table that the user fitted may lack some of the log's states, whose rows are then not one-hot.
        tabular = self.features.kind == "tabular" and self.features is not features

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
        self.logged = on_policy_value(self.pilot, settings)
        self.report(0.25)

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

    def estimate(self, found: Valuation, fit: Fit, policy: str) -> Estimate:
        task, algorithm = self.task, self.settings.algorithm
        estimate = Estimate.of(
            found,
            self.log,
            task,
            self.pilot.mean[-1] / self.pilot.n_rows,
            logged_value=self.logged if task.observed is None else task.observed,
            ridge=fit.ridge,
            ridge_reason=fit.ridge_reason,
            shrinkage=fit.shrinkage,
            status=fit.status,
            solver=self.solver,
            cautions=(),
            policy=policy,
            held_out=algorithm.control,
            algorithm=algorithm.name,
            features=self.features.kind,
            n_features=self.features.size,
        )
        self.report(1.0)
        return replace(estimate, cautions=tuple(_cautions(estimate, found.value, self)))


def _cautions(estimate: Estimate, fitted: float, estimator: Estimator) -> Iterator[str]:
    """Gravest first. `fitted` is the value before it was held to the range that the rewards allow."""
    task, dataset, settings = estimator.task, estimator.pilot.dataset, estimator.settings
    logged = estimator.logged  # as the same features see it
    if estimate.status == Status.DIVERGED:
        cure = "Try other features, or leave the algorithm's settings at auto."
        yield "The run diverged, so there is no value. " + (cure if settings.ridge is None else "Use ridge auto.")
    if estimate.uncovered > POORLY_COVERED:
        yield (
            f"The log does not cover this policy: {estimate.uncovered:.1%} of its decisions fall on actions that the "
            "log never took in such a state. Their worth is a guess, so the truth may lie outside the interval."
        )
    if estimate.status == Status.UNSETTLED:
        yield "The run is unsettled: the values were still moving when it stopped."
    if math.isnan(fitted) and estimate.status != Status.DIVERGED:
        yield "The log is too short to value the learned policy on rows that it was not learned from."
    if abs(fitted - estimate.value) > 1e-6 * max(map(abs, task.bounds)):
        yield "The fit left the range that the rewards allow, so the value is the end of that range. Distrust it."
    yield from dataset.log.warnings
    width = estimate.interval[1] - estimate.interval[0]
    if dataset.share == 1 and abs(logged - estimate.logged_value) > max(width / 2, _CLEAR * task.observed_error):
        yield (
            f"The fit values the logged policy at {logged:.4g}, but it earned {estimate.logged_value:.4g}. So the "
            "state or the features miss something, such as the time that is left, and this value may be off as far."
        )
    if estimate.ridge > 0:
        yield "The ridge draws the value toward that of the logged policy. The interval does not cover that bias."
    if task.spread == 0 and (task.margin == 1 or task.ending == 0 or task.bounds[0] == task.bounds[1]):
        yield "Every reward in the log is the same, so it cannot show what other rewards a policy might meet."
    if dataset.share < 1:
        yield f"The settings and the interval come from a random {dataset.share:.1%} of the log, which widens it."
    if dataset.leading is not None:
        yield f"The settings and the interval come from a fit to the {len(dataset.leading) - 1} most used features."
    if estimate.solver == "batch" and settings.stepwise:
        yield "The batch solver takes no steps, so step sizes, target rates and radii had no effect."
