"""Choosing among actions so that all of them are tried."""

from typing import Any

import numpy as np

from untriad.algorithms import Algorithm
from untriad.errors import InputError
from untriad.features.schema import Floats

_BLOCK = 4096  # random numbers drawn at a time


class Explorer:
    """Its n-th random number depends on the seed and n alone, so `acted` is all that a checkpoint needs."""

    def __init__(self, algorithm: Algorithm, steps: int, seed: int) -> None:
        self.acted = 0
        self._steps, self._seed = steps, seed
        self._block, self._draws = -1, [0.0]

    def _draw(self) -> float:
        block, place = divmod(self.acted, _BLOCK)
        if block != self._block:
            self._block, self._draws = block, np.random.default_rng([self._seed, block]).random(_BLOCK).tolist()
        self.acted += 1
        return self._draws[place]

    def choose(self, values: list[float], mask: Any) -> int:
        draw, epsilon = self._draw(), 0.1
        actions = _allowed(len(values), mask)
        if draw < epsilon:
            return actions[int(draw / epsilon * len(actions))]
        best = max(values[a] for a in actions)
        actions = [a for a in actions if not values[a] < best]
        return actions[int((draw - epsilon) / (1 - epsilon) * len(actions))]

    def follow(self, chances: Floats, mask: Any) -> int:
        draw, actions = 2 * self._draw(), _allowed(len(chances), mask)
        return (
            actions[int(draw * len(actions))]
            if draw < 1
            else int(chances.cumsum()[:-1].searchsorted(draw - 1, "right"))
        )


def _allowed(count: int, mask: Any) -> Any:
    actions = range(count) if mask is None else np.asarray(mask).nonzero()[0].tolist()
    if not actions:
        raise InputError("The action mask allows no action.")
    return actions
