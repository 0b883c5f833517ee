"""Actors besides the agent, and measuring one in the environment."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from untriad._base.arrays import Floats
from untriad.model import Model
from untriad.online.training.spaces import Mask
from untriad.online.training.stepping import Actor, Stepper
from untriad.policies.exploration import pick
from untriad.policies.policy import Weights, remembering

_EPISODES = 100
_STRETCHES, _STRETCH = 10, 10_000  # for a reward rate: long, so that the start hardly counts

Act = Callable[[Floats, Mask], int]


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
    while len(rates) < _STRETCHES:
        stepper.start(next(seeds))
        before = stepper.steps
        rates.append(stepper.run(actor, _STRETCH, _STRETCH) / (stepper.steps - before))
        stepper.ended.clear()
    return rates
