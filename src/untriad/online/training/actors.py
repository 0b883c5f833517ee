"""Actors besides the agent, and measuring one in the environment."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from untriad._base.arrays import Floats
from untriad.model import Model
from untriad.online.training.spaces import Mask
from untriad.online.training.stepping import Actor, Stepper
from untriad.policies.exploration import pick
from untriad.policies.policy import Weights, remembering

EPISODES = 100
UNLIMITED = 1000  # the least that an episode without a time limit is given
_STRETCHES, _STRETCH = 10, 10_000  # for a reward rate: long, so that the start hardly counts


class Watching:
    """An actor that learns nothing."""

    def see(self, state: Floats) -> Any:
        return state

    def learn(self, *transition: Any) -> None:
        pass


class Greedy(Watching):
    """Acts as `model.predict` does."""

    def __init__(self, model: Model) -> None:
        largest = np.abs(model.weights).max()  # those of a diverged run would overflow; their scale changes no choice
        model = model if largest < 1e100 else replace(model, weights=model.weights / largest)
        self.act = remembering(model.choose, model.schema)


class Following(Watching):
    def __init__(self, chances: Weights, seed: int) -> None:
        self._chances, self._random = chances, np.random.default_rng(seed).random

    def act(self, state: Floats, mask: Mask) -> int:
        return pick(self._chances(state, mask), self._random())


class Guided:
    """`learner` learns from what `guide` does."""

    def __init__(self, learner: Actor, guide: Following) -> None:
        self._learner, self._guide = learner, guide

    def see(self, state: Floats) -> tuple[Any, Floats]:
        return self._learner.see(state), state

    def act(self, seen: Any, mask: Mask) -> int:
        return self._guide.act(seen[1], mask)

    def learn(self, seen: Any, action: int, reward: float, following: Any, *rest: Any) -> None:
        self._learner.learn(seen[0], action, reward, following[0], *rest)


class Score(NamedTuple):
    """The mean of `episodes` returns, or reward rates. `capped` of the episodes were stopped before their end."""

    mean: float
    standard_error: float
    episodes: int
    capped: int


def mean_return(stepper: Stepper, actor: Actor, seeds: Iterator[int], cap: int, episodes: int = EPISODES) -> Score:
    """Each environment of a vector gives its first episode only, as the first to end would be the short ones."""
    returns: list[float] = []
    capped = 0
    while len(returns) < episodes:
        stepper.start(next(seeds))
        firsts = [each for each in stepper.running if each][: episodes - len(returns)]
        waiting = firsts
        while waiting and waiting[0].length < cap:
            stepper.run(actor, 1, cap - waiting[0].length)
            waiting = [each for each in waiting if not any(each is done for done in stepper.ended)]
            stepper.ended.clear()
        returns += [each.total for each in firsts]
        capped += len(waiting)
    return _score(returns, capped)


def reward_rate(stepper: Stepper, actor: Actor, seeds: Iterator[int]) -> Score:
    rates: list[float] = []
    while len(rates) < _STRETCHES:
        stepper.start(next(seeds))
        before = stepper.steps
        rates.append(stepper.run(actor, _STRETCH, _STRETCH) / (stepper.steps - before))
        stepper.ended.clear()
    return _score(rates, 0)


def _score(values: list[float], capped: int) -> Score:
    return Score(float(np.mean(values)), float(np.std(values, ddof=1)) / math.sqrt(len(values)), len(values), capped)
