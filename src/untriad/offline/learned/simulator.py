"""A log's world as three models that are each blind to one fold, and a policy's paths through them.

A policy goes to states that the log seldom has. Values there cannot be read off the logged rows, but rewards and
dynamics are often simple enough to carry over. So the paths say where to learn features, and what the log misses.
"""

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from untriad._base.arrays import Floats, Indices
from untriad._base.interrupts import Progress
from untriad._base.threads import in_parallel
from untriad.features.inputs import Inputs
from untriad.features.learned import RAREST, Outcome, chances
from untriad.features.network import Singles
from untriad.logs import Log
from untriad.offline.influence import FOLDS, Groups
from untriad.offline.learned.dynamics import Dynamics, StateSpace
from untriad.offline.learned.forecasting import fit_choices, fit_outcomes
from untriad.offline.learned.sample import Rows, Sample
from untriad.offline.task import Task
from untriad.policies.exploration import draw_each, softmax

Acting = Callable[[Inputs], Floats]  # each action's probability

_STEPS = 16_000  # of all paths together, counted by their discounted weight
_FEWEST_PATHS = 120
_LONGEST, _UNENDING = 1000, 400  # steps of a path, and of one under average reward
_MOST_ROWS = 60  # times `_STEPS`
_FADED = 0.015  # the weight below which the rest of the paths is extrapolated
_FORGETTING = 0.98  # stands in for a discount in differential values


@dataclass(frozen=True, eq=False)
class Simulator:
    outcome: Outcome
    dynamics: Dynamics


class Ensemble:
    """All that does not depend on the policy or the discount."""

    def __init__(self, log: Log, task: Task, seed: int, progress: Progress) -> None:
        self.sample = sample = Sample(log, task, seed)
        self.space, steps = StateSpace(sample), sample.rows.steps
        self.behavior = fit_choices(sample, steps.actions, seed)
        self._masked = None  # the logger, where it knew of a mask that the state need not show
        if steps.mask is not None and steps.propensities is None:
            (self._masked,) = fit_choices(sample, steps.actions, seed, _with_mask(sample.rows)).networks
        progress(1, 6)
        outcomes = fit_outcomes(sample, seed)
        progress(4, 6)
        dynamics = in_parallel(partial(self._dynamics, seed), range(FOLDS))
        self.members = list(map(Simulator, outcomes, dynamics))
        self.logged: dict[object, Any] = {}  # the logged policy's value, for each task that has asked
        progress(6, 6)

    def propensities(self, rows: Rows) -> Floats:
        """Of the logged actions: as logged, or else as estimated."""
        if rows.steps.propensities is not None:
            return rows.steps.propensities
        if self._masked is None or rows.steps.mask is None:
            return chances(self.behavior, rows.here)[np.arange(len(rows)), rows.steps.actions]
        scores = np.where(rows.steps.mask, self._masked.outputs(_with_mask(rows)).astype(float), -np.inf)
        return np.maximum(softmax(scores, 1.0)[np.arange(len(rows)), rows.steps.actions], RAREST)

    def _dynamics(self, seed: int, fold: int) -> Dynamics:
        return Dynamics(self.space, self.sample, fold, np.random.default_rng([seed, fold]))


def _with_mask(rows: Rows) -> Singles:
    return np.hstack([rows.here.dense, np.asarray(rows.steps.mask, np.float32)])


_ensembles: "weakref.WeakKeyDictionary[Log, tuple[object, Ensemble]]" = weakref.WeakKeyDictionary()


def ensemble_of(log: Log, task: Task, seed: int, progress: Progress) -> Ensemble:
    """A log keeps its last, so that further policies cost far less than the first."""
    key = seed, Groups(log, task, seed).by_episode  # these settle the folds
    if log not in _ensembles or _ensembles[log][0] != key:
        _ensembles[log] = key, Ensemble(log, task, seed, progress)
    return _ensembles[log][1]


@dataclass(frozen=True, eq=False)
class Paths:
    """`states` are drawn from all steps by their discounted weight, so they show where the policy decides."""

    origins: Indices  # of each path, among the start states
    earnings: Floats  # of each path: its return, or its reward per step
    states: Floats
    returns: Floats  # from each of `states` on; under average reward, beyond the rate
    path: Indices  # of each of `states`
    length: float  # the discounted number of steps in a path
    cut: float  # the share of the steps that would go on but for the horizon
    late: float  # the share that come after the longest logged episode has stopped


def roll_out(
    simulator: Simulator,
    sample: Sample,
    task: Task,
    acting: Acting,
    starts: Floats,
    effort: float,
    rng: np.random.Generator,
) -> Paths:
    """Paths carry the chance of going on as a weight, and get expected rewards, which leaves little noise."""
    horizon = _UNENDING / 4 if task.average else 1 / max(task.margin, 4 / _LONGEST)
    count = max(round(effort * _STEPS / horizon), _FEWEST_PATHS)
    if 4 * count > len(starts):  # every start equally often, so that which of them were drawn adds no noise
        count = max(round(count / len(starts)), 1) * len(starts)
    origins = np.resize(rng.permutation(len(starts)), count)
    starts = states = starts[origins]
    longest = _UNENDING if task.average else min(task.horizon or _LONGEST, _LONGEST)
    path, weights, keeping = np.arange(count), np.ones(count), min(effort * _STEPS / (count * horizon), 1.0)
    steps: list[tuple[Indices, Floats, Floats, Floats]] = []
    kept, rows = [], 0
    while True:
        inputs, everyone = sample.encoder(states), np.arange(len(states))
        policy = acting(inputs)
        actions = draw_each(policy, rng)
        rewards, going = simulator.outcome(inputs)
        going = going[everyone, actions]
        onward = np.ones(len(states)) if task.average else task.discount * going
        steps.append((path, weights, np.einsum("sa,sa->s", policy, rewards), onward))
        share = (len(steps) > _UNENDING / 4) / 3 if task.average else 1.0  # a rate is of the long run
        some = np.flatnonzero(rng.random(len(states)) < share * keeping * weights)
        kept.append((states[some], path[some]))
        weights, rows = weights * onward, rows + len(states)
        if len(steps) == longest or rows > _MOST_ROWS * effort * _STEPS:
            break
        if weights.sum() < _FADED * count:
            break
        states = simulator.dynamics.draw(inputs, actions, rng)
        if task.average:  # an ending leads to a start
            ended = np.flatnonzero(rng.random(len(states)) >= going)
            states[ended] = starts[rng.integers(count, size=len(ended))]
        elif (alive := weights > _FADED**2).mean() < 0.9:
            states, path, weights = states[alive], path[alive], weights[alive]
    earnings, returns, rest = (_rates if task.average else _returns)(steps, [each[1] for each in kept], task)
    states, path = map(np.concatenate, zip(*kept, strict=True))
    if task.average:
        return Paths(origins, earnings, states, returns, path, 1.0, 0.0, 0.0)
    masses = np.array([step[1].sum() for step in steps]) / count
    length, going_on = float(masses.sum() + rest), sum(step[1] @ step[3] for step in steps)
    cut = float(weights.sum() / going_on) if len(steps) == task.horizon and going_on else 0.0
    late = (masses[task.longest :].sum() + rest * (len(steps) > task.longest)) / length
    return Paths(origins, earnings, states, returns, path, length, cut, float(late))


Steps = list[tuple[Indices, Floats, Floats, Floats]]  # the paths, and their weights, rewards and discounts


def _returns(steps: Steps, kept: list[Indices], task: Task) -> tuple[Floats, Floats, float]:
    """Paths that were stopped early go on as in the last quarter of their steps. Last comes the weight of that rest."""
    count, late = len(steps[0][0]), steps[-1 - len(steps) // 4 :]
    earned, faded, mass = np.sum([(w @ rewards, w @ (1 - onward), w.sum()) for _, w, rewards, onward in late], axis=0)
    fading, left = min(max(faded / mass, 1e-12), 1 - 1e-12), (task.horizon or math.inf) - len(steps)
    remaining = -math.expm1(left * math.log1p(-fading)) / fading
    following, returns = np.zeros(count), []
    following[steps[-1][0]] = earned / mass * remaining if task.horizon else task.clipped(earned / mass * remaining)
    level, surplus, surpluses = following[steps[-1][0]].mean(), np.zeros(count), []
    for (path, _, rewards, onward), some in zip(reversed(steps), reversed(kept), strict=True):
        following[path] = rewards + onward * following[path]
        later, level = level, following[path].mean()
        surplus[path] = rewards + onward * (later + _FORGETTING * surplus[path]) - level
        returns.append(following[some])
        surpluses.append(surplus[some])
    found = np.concatenate(returns[::-1])
    if task.horizon and len(steps) > _UNENDING / 4:  # the time that is left would drown what a state is worth
        found = found.mean() + np.concatenate(surpluses[::-1])
    return following, found, float(steps[-1][1] @ steps[-1][3]) * min(remaining, 1e6) / count


def _rates(steps: Steps, kept: list[Indices], task: Task) -> tuple[Floats, Floats, float]:
    rewards = np.array([step[2] for step in steps])
    rates = rewards[len(steps) // 4 :].mean(axis=0)
    following, returns = np.zeros(len(rates)), []
    for surplus, some in zip(rewards[::-1] - rates.mean(), reversed(kept), strict=True):
        following = surplus + _FORGETTING * following
        returns.append(following[some])
    return rates, np.concatenate(returns[::-1]), 0.0
