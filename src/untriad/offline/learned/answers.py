"""`evaluate` and `learn` with learned features."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from untriad._base.arrays import Flags, Floats
from untriad._base.interrupts import Progress
from untriad.features.inputs import Inputs
from untriad.features.learned import Learned, chances
from untriad.features.network import WIDTH
from untriad.logs import Log
from untriad.offline.cautions import misjudged_logger, with_cautions
from untriad.offline.importance_sampling import importance_sampling
from untriad.offline.influence import FOLDS
from untriad.offline.learned.doubly_robust import Target
from untriad.offline.learned.forecasting import fit_choices
from untriad.offline.learned.pooling import PooledValue, pooled_value
from untriad.offline.learned.q_learning import averaged, improve
from untriad.offline.learned.sample import Rows
from untriad.offline.learned.simulator import ensemble_of
from untriad.offline.result import Estimate, Measured
from untriad.offline.settings import Settings
from untriad.offline.task import survey
from untriad.policies.exploration import draw_each
from untriad.policies.policy import Policy
from untriad.solvers.operators import status_of


def evaluate_learned(log: Log, policy: Policy, settings: Settings, progress: Progress | None) -> Estimate:
    with threadpool_limits(1):  # the products are small, and the folds already use the cores
        job = _Job(log, settings, progress)
        if policy.name == "logged":
            return job.estimate(job.logged, policy.name, job.logged_value)
        target, found = job.given(policy)
        return job.estimate(found, policy.name, found.shrunk, job.sampled(target))


def learn_learned(log: Log, settings: Settings, progress: Progress | None) -> tuple[Learned, Floats, Estimate]:
    """The features, their weights, and the value of the folds' own policies, each on the fold that it never saw."""
    with threadpool_limits(1):
        job = _Job(log, settings, progress)
        folds, caution = improve(job.ensemble, job.task, settings.ridge or 0.0, settings.seed, job.stage(0.5, 0.8))
        weights = folds[0].weights(job.task.discount, caution)
        found = job.value([_greedy(each, weights, masked=job.masked) for each in folds], job.stage(0.8, 1.0))
        # The policies have sought out their models' errors, so here the correction counts in full.
        return averaged(folds), weights, job.estimate(found, "learned", found.value)


class _CannotActError(Exception):
    """The user's policy refused a state that the model made up."""


class _Job:
    def __init__(self, log: Log, settings: Settings, progress: Progress | None) -> None:
        self.log, self.settings, self._progress = log, settings, progress or (lambda done, total: None)
        self._progress(0.0, 1.0)
        self.task = task = survey(log, settings.discount, settings.algorithm.differential)
        self.ensemble = ensemble_of(log, task, settings.seed, self.stage(0.0, 0.4))
        self.masked = self.ensemble.sample.rows.steps.mask is not None
        if (key := (task, settings.ridge)) not in self.ensemble.logged:
            logger = Target(partial(chances, self.ensemble.behavior), None, exact=False)
            self.ensemble.logged[key] = self.value([logger] * FOLDS, self.stage(0.4, 0.5))
        self.logged: PooledValue = self.ensemble.logged[key]
        self.logged_value = task.clipped(self.logged.value) if task.observed is None else task.observed

    def stage(self, start: float, end: float) -> Progress:
        return lambda done, total: self._progress(start + (end - start) * done / total, 1.0)

    def value(self, targets: list[Target], progress: Progress) -> PooledValue:
        settings = self.settings
        return pooled_value(self.log, self.ensemble, targets, self.task, settings.ridge, settings.seed, progress)

    def given(self, policy: Policy) -> tuple[Target, PooledValue]:
        """A policy that cannot act in new states, such as a table or a column, is imitated there."""
        sample, seed = self.ensemble.sample, self.settings.seed

        def on_rows(rows: Rows) -> Floats:
            steps = rows.steps
            if policy.from_column and steps.policy is not None:
                return steps.policy
            return policy.probabilities(steps.states, steps.mask) if len(rows) else np.zeros((0, sample.n_actions))

        def on_paths(states: Inputs) -> Floats:
            try:
                return policy.probabilities(self.ensemble.space.within(states.states))
            except Exception as error:  # if it fails on logged states too, the imitation raises that
                raise _CannotActError from error

        if not (policy.from_column or self.masked):
            try:
                target = Target(on_paths, on_rows, exact=True)
                return target, self.value([target] * FOLDS, self.stage(0.5, 1.0))
            except _CannotActError:
                pass
        imitation = fit_choices(sample, draw_each(on_rows(sample.rows), np.random.default_rng(seed)), seed)
        target = Target(partial(chances, imitation), on_rows, exact=False)
        return target, self.value([target] * FOLDS, self.stage(0.5, 1.0))

    def sampled(self, target: Target) -> Measured | None:
        rows = self.ensemble.sample.rows
        if target.on_rows is None or not self.ensemble.sample.groups.by_episode:
            return None
        ratios = target.on_rows(rows)[np.arange(len(rows)), rows.steps.actions] / self.ensemble.propensities(rows)
        return importance_sampling(self.task, rows.steps.first, rows.steps.terminated, ratios, rows.steps.rewards)

    def estimate(self, found: PooledValue, policy: str, value: float, sampled: Measured | None = None) -> Estimate:
        task, algorithm, sample = self.task, self.settings.algorithm, self.ensemble.sample
        automatic = "It steadies the last layer, and leaves the level free."
        estimate = Estimate.of(
            found.valuation(self.logged).moved(value),
            self.log,
            task,
            np.bincount(sample.rows.steps.actions, minlength=sample.n_actions) / len(sample.rows),
            logged_value=self.logged_value,
            ridge=found.ridge,
            ridge_reason=automatic if self.settings.ridge is None else "The ridge was given.",
            shrinkage=0.0,
            status=status_of(found.margin),
            solver="batch",
            policy=policy,
            held_out=algorithm.control,
            algorithm=algorithm.name,
            features=Learned.kind,
            n_features=WIDTH,
            improvement=found.over(self.logged, self.logged_value, task) if algorithm.control else None,
            importance_sampling=sampled,
        )
        self._progress(1.0, 1.0)
        return with_cautions(estimate, value, self.log, task, misjudged_logger(self.logged.value, estimate, task))


def _greedy(features: Learned, weights: Floats, *, masked: bool) -> Target:
    def acting(states: Inputs, allowed: Flags | None = None) -> Floats:
        values = features.of(states) @ weights
        best = (values if allowed is None else np.where(allowed, values, -np.inf)).argmax(axis=1)
        return (best[:, None] == np.arange(values.shape[1])).astype(float)

    return Target(acting, lambda rows: acting(rows.here, rows.steps.mask), exact=not masked)
