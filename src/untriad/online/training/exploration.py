"""Choosing among actions so that all of them are tried. No choice depends on the scale of the rewards."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from untriad._base.arrays import Floats
from untriad._base.errors import InputError
from untriad.algorithms import Algorithm, Control

_BLOCK = 4096  # random numbers drawn at a time
_FIRST, _LAST = 0.5, 0.02  # the share of random actions, which falls over the first half of a run
_LAST_TABULAR = 0.1  # a table learns nothing of a pair from any other
_BESIDE_POLICY = 0.5


class Explorer:
    """Its n-th random number depends on the seed and n alone, so `acted` is all that a checkpoint needs."""

    def __init__(self, algorithm: Algorithm, n_actions: int, steps: int, seed: int, *, tabular: bool) -> None:
        self.acted = 0
        self._seed, self._every = seed, list(range(n_actions))
        self._draws: list[float] = []  # the rest of the block, last first
        self._first, self._last = _FIRST, _LAST_TABULAR if tabular else _LAST
        self._temperature: float | None = None
        if isinstance(algorithm, Control) and algorithm.epsilon is not None:
            self._first = self._last = algorithm.epsilon
        elif isinstance(algorithm, Control) and algorithm.softmax_share:
            self._first = self._last = 1 - algorithm.softmax_share
            self._temperature = algorithm.temperature
        self._fall = 2 * (self._first - self._last) / steps

    def choose(self, values_in: Callable[[Any], list[float]], state: Any, mask: Any) -> int:
        """At random at the current rate, and otherwise by the values. Ties break at random."""
        epsilon = self._first - self._fall * self.acted
        if epsilon < self._last:
            epsilon = self._last
        draw, actions = self._draw(), self._every if mask is None else _allowed(mask)
        if draw < epsilon:
            return _any(actions, draw / epsilon)
        values = values_in(state)
        if mask is not None:
            values = [values[action] for action in actions]
        best = max(values)
        if self._temperature is None and values.count(best) == 1:
            return actions[values.index(best)]
        draw = (draw - epsilon) / (1 - epsilon)
        if self._temperature is None:
            return _any([action for action, value in zip(actions, values, strict=True) if not value < best], draw)
        return actions[_pick(np.exp((np.array(values) - best) / self._temperature), draw)]

    def follow(self, chances: Floats, mask: Any) -> int:
        """Half by the policy under evaluation, to reach its states, and half at random."""
        draw = self._draw()
        if draw < _BESIDE_POLICY:
            return _any(self._every if mask is None else _allowed(mask), draw / _BESIDE_POLICY)
        return _pick(chances, (draw - _BESIDE_POLICY) / (1 - _BESIDE_POLICY))

    def _draw(self) -> float:
        if not self._draws:
            block, place = divmod(self.acted, _BLOCK)
            self._draws = np.random.default_rng([self._seed, block]).random(_BLOCK)[place:][::-1].tolist()
        self.acted += 1
        return self._draws.pop()


def _allowed(mask: Any) -> list[int]:
    actions: list[int] = np.asarray(mask).nonzero()[0].tolist()
    if not actions:
        raise InputError("The action mask allows no action.")
    return actions


def _any(actions: Sequence[int], draw: float) -> int:
    return actions[int(draw * len(actions)) % len(actions)]


def _pick(odds: Floats, draw: float) -> int:
    totals = odds.cumsum()
    return int(totals[:-1].searchsorted(draw * totals[-1], "right"))
