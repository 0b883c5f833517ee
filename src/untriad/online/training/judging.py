"""Measuring a policy in the environment."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from untriad.online.training.stepping import Actor, Stepper

EPISODES = 100
UNLIMITED = 1000  # the least that an episode without a time limit is given
_STRETCHES, _STRETCH = 10, 10_000  # for a reward rate: long, so that the start hardly counts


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
