"""A run in stretches, and the test of its policy.

All that a run does depends on the seed and the steps taken, so a saved one continues alike.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from untriad._base.arrays import Floats
from untriad._base.errors import InputError
from untriad.features import Tabular
from untriad.model import Model
from untriad.model.storage import Arrays
from untriad.online.saving import saved as checked_saved
from untriad.online.training.agent import Agent, Plan
from untriad.online.training.checkpoints import START_OVER
from untriad.online.training.recorder import Recorder
from untriad.online.training.spaces import Mask
from untriad.online.training.stepping import Actor, Step, Stepper
from untriad.online.training.trained import Curve, TrainedModel
from untriad.policies.exploration import pick
from untriad.policies.policy import Weights, remembering
from untriad.policies.reader import read_policy

_WARM_UP = 1000
_STRETCH = (100, 2000)  # steps, for about 200 in a run
_OVERTIME = 10_000  # the most that a stretch waits for its episode's end
_UNLIMITED, _LONGEST_JUDGED = 1000, 100_000  # the least and the most steps of a test episode without a time limit
_MASKS_KEPT = 2**20
_RESETS, _ACTIONS, _JUDGING = range(3)
_EPISODES = 100
_RATES, _RATE_STEPS = 10, 10_000  # for a reward rate: long, so that the start hardly counts

Act = Callable[[Floats, Mask], int]


class Run:
    def __init__(self, plan: Plan, stepper: Stepper, recorder: Recorder | None, saved: Arrays | None) -> None:
        """Warm up, or take up what was `saved`."""
        self.plan, self.stepper, self.recorder = plan, stepper, recorder
        self._curve: list[tuple[float, ...]] = []
        self._longest = 0
        self._fresh = True  # no episode is under way
        self._allowed: dict[bytes, np.ndarray] = {}  # by state, the actions that its masks have allowed
        if saved is None:
            self._warm_up()
        else:
            self._restore(saved)

    @property
    def finished(self) -> bool:
        return self.stepper.steps >= self.plan.steps

    @property
    def curve(self) -> Curve:
        return Curve(*np.array(self._curve).T)

    @property
    def recent(self) -> float:
        """The mean return of the last few stretches; their reward per step, if that is the aim or no episode ends."""
        _, episodes, means, rates = np.array(self._curve[-5:]).T
        if self.plan.discount is None or not self._longest:
            return float(rates.mean())
        return float(np.nansum(means * episodes) / episodes.sum()) if episodes.any() else math.nan

    def advance(self) -> None:
        if self.plan.behavior is not None:
            self.agent.guide = drawing(self.plan.behavior, self._seed(_ACTIONS, self.stepper.steps))
        wanted = self.recorder is not None or self._allowed
        self._stretch(self.agent, min(max(self.plan.steps // 200, _STRETCH[0]), _STRETCH[1]), [] if wanted else None)

    def model(self) -> TrainedModel:
        plan, agent, actions = self.plan, self.agent, self.stepper.actions
        model = agent.model(actions.labels)
        allowed = None
        if self._allowed and isinstance(model.features, Tabular):
            states, masks = self._masks()
            rows, allowed = model.features.indices(states), np.ones(model.weights.shape, bool)
            allowed[rows[rows >= 0]] = masks[rows >= 0]
        kind = "given" if hasattr(plan.features, "shape") else model.features.kind  # a table leaves a tabular model
        info = {"environment": plan.name, "algorithm": plan.algorithm.name, "discount": plan.discount}
        info |= {"steps": self.stepper.steps, "seed": plan.seed, "features": kind}
        info |= {name: getattr(agent.learner, name) for name in ("status", "ridge", "ridge_reason", "reward_rate")}
        return TrainedModel(
            model.features,
            model.actions,
            model.weights,
            allowed,
            model.info | info,
            model.extras | {"curve": np.array(self._curve)},
            self.stepper.observations.layout,
            actions.table if actions.compound else None,
        )

    def judged(self, stepper: Stepper) -> TrainedModel:
        """The model, with the score in `stepper`'s environment of its greedy policy, or of the one that it values."""
        model, plan = self.model(), self.plan
        seeds = (self._seed(_JUDGING, count) for count in itertools.count())
        actor = Watching(greedy_choice(model) if plan.policy is None else drawing(plan.policy, next(seeds)))
        cap = plan.time_limit or min(max(_UNLIMITED, self._longest), _LONGEST_JUDGED)
        average = plan.discount is None
        scores, capped = (reward_rates(stepper, actor, seeds), 0) if average else returns(stepper, actor, seeds, cap)
        error = float(np.std(scores, ddof=1)) / math.sqrt(len(scores))
        found = {"mean_return": float(np.mean(scores)), "standard_error": error, "capped": capped, "cap": cap}
        return replace(model, info=found | model.info)

    def snapshot(self) -> tuple[TrainedModel, Arrays]:
        states, masks = self._masks()
        counts = [self.stepper.steps, self.stepper.episodes, self._longest, 0, 0]
        if self.recorder is not None:
            self.recorder.sync()
            counts[3:] = self.recorder.size, self.recorder.masked
        arrays = {"counts": np.array(counts), "curve": np.array(self._curve), "sample": self._sample}
        arrays |= {"states": states, "masks": masks}
        return self.model(), arrays | {f"agent.{name}": array for name, array in self.agent.arrays().items()}

    def _restore(self, saved: Arrays) -> None:
        rows = np.empty((0, len(self.stepper.observations.schema.columns)))
        counts = checked_saved(saved, "counts", np.zeros(5, np.int64))
        curve = checked_saved(saved, "curve", np.empty((0, 4)), any_length=True)
        self._sample, states = (checked_saved(saved, name, rows, any_length=True) for name in ("sample", "states"))
        masks = checked_saved(saved, "masks", np.empty((len(states), len(self.stepper.actions.raw)), bool))
        if counts.min() < 0 or not len(curve):
            raise InputError(f"The checkpoint is damaged. {START_OVER}")
        self.stepper.steps, self.stepper.episodes, self._longest, size, masked = counts.tolist()
        self._curve = list(map(tuple, curve.tolist()))
        self._allowed = {state.tobytes(): mask for state, mask in zip(states, masks, strict=True)}
        if self.recorder is not None:
            self.recorder.resume(size, bool(masked))
        arrays = {name.removeprefix("agent."): saved[name] for name in saved if name.startswith("agent.")}
        self.agent = Agent.restore(arrays, *self._arguments())

    def _warm_up(self) -> None:
        """Act at random, to see the range of the states before the features are chosen."""
        plan, stepper = self.plan, self.stepper
        chances = plan.behavior or read_policy("uniform", stepper.domain).stepwise()
        history: list[Step] = []
        self._stretch(Watching(drawing(chances, self._seed(_ACTIONS, 0))), min(_WARM_UP, -(-plan.steps // 10)), history)
        self._sample = np.array([step.state for step in history] + [step.next_state for step in history])
        agent = self.agent = Agent(*self._arguments())
        for _, _, state, action, reward, after, terminated, truncated, _, mask in history:
            agent.learn(agent.see(state), action, reward, agent.see(after), terminated, truncated, mask)

    def _arguments(self) -> tuple[Any, ...]:
        observations = self.stepper.observations
        return self.plan, observations.schema, len(self.stepper.actions.raw), self._sample, observations.bounds

    def _stretch(self, actor: Actor, steps: int, history: list[Step] | None) -> None:
        stepper, before = self.stepper, self.stepper.steps
        if self._fresh:
            stepper.start(self._seed(_RESETS, before))
        left, overtime = self.plan.steps - before, min(self.plan.time_limit or 2 * self._longest, _OVERTIME)
        earned = stepper.run(actor, min(steps, left), min(steps + overtime, left), history)
        self._fresh = stepper.between_episodes
        ended, stepper.ended = stepper.ended, []
        self._longest = max(self._longest, max((episode.length for episode in ended), default=0))
        mean = sum(episode.total for episode in ended) / len(ended) if ended else math.nan
        self._curve.append((stepper.steps, len(ended), mean, earned / (stepper.steps - before)))
        if history and self.recorder is not None:
            self.recorder.write(history)
        if history and not stepper.observations.schema.numeric:
            self._note_masks(history)

    def _note_masks(self, history: list[Step]) -> None:
        """An action that is never allowed is never learned, so the model must not offer it when it gets no mask."""
        for step in history:
            if step.mask is not None and len(self._allowed) < _MASKS_KEPT:
                known = self._allowed.setdefault(key := step.state.tobytes(), step.mask)
                if known is not step.mask and known.tobytes() != step.mask.tobytes():
                    self._allowed[key] = known | step.mask

    def _masks(self) -> tuple[np.ndarray, np.ndarray]:
        states = np.frombuffer(b"".join(self._allowed)).reshape(-1, self._sample.shape[1]).copy()
        return states, np.array(list(self._allowed.values()), bool).reshape(-1, len(self.stepper.actions.raw))

    def _seed(self, purpose: int, count: int) -> int:
        return int(np.random.SeedSequence(self.plan.seed, spawn_key=(purpose, count)).generate_state(1)[0] >> 1)


class Watching:
    """An actor that learns nothing."""

    def __init__(self, act: Act) -> None:
        self.act = act

    def see(self, state: Floats) -> Any:
        return state

    def learn(self, *transition: Any) -> None:
        pass


def greedy_choice(model: Model) -> Act:
    """As `model.predict` chooses."""
    largest = np.abs(model.weights).max()  # those of a diverged run would overflow; their scale changes no choice
    model = model if largest < 1e100 else replace(model, weights=model.weights / largest)
    return remembering(model.choose, model.schema)


def drawing(chances: Weights, seed: int) -> Act:
    random = np.random.default_rng(seed).random
    return lambda state, mask: pick(chances(state, mask), random())


def returns(stepper: Stepper, actor: Actor, seeds: Iterator[int], cap: int) -> tuple[list[float], int]:
    """Also how many of the episodes were stopped at `cap`.

    Each environment of a vector gives its first episode only, as the first to end would be the short ones.
    """
    totals: list[float] = []
    capped = 0
    while len(totals) < _EPISODES:
        stepper.start(next(seeds))
        firsts = [each for each in stepper.running if each][: _EPISODES - len(totals)]
        waiting = firsts
        while waiting and waiting[0].length < cap:
            stepper.run(actor, 1, cap - waiting[0].length)
            waiting = [each for each in waiting if not any(each is done for done in stepper.ended)]
            stepper.ended.clear()
        totals += [each.total for each in firsts]
        capped += len(waiting)
    return totals, capped


def reward_rates(stepper: Stepper, actor: Actor, seeds: Iterator[int]) -> list[float]:
    rates: list[float] = []
    while len(rates) < _RATES:
        stepper.start(next(seeds))
        before = stepper.steps
        rates.append(stepper.run(actor, _RATE_STEPS, _RATE_STEPS) / (stepper.steps - before))
        stepper.ended.clear()
    return rates
