"""The fixed point of control, by policy iteration.

With features it can cycle. So an evaluation is an implicit step along the target's path, which grows only while it
brings progress: a long one is policy iteration, and a short one is the algorithm itself.
"""

import math
from collections.abc import Callable
from typing import Protocol, TypeVar

from untriad._base.arrays import Floats
from untriad._base.status import Status

_ROUNDS, _SETBACKS = 100, 10
_SURE_ROUNDS = 500  # where each is progress, which along a chain may be slow
_FIRST_STRIDE, _GROWTH = 30.0, 4.0  # in units of the target's time


class Iterate(Protocol):
    """Weights, with the policies that they call for."""

    @property
    def gap(self) -> float:
        """How far one more backup would move them."""

    @property
    def lost(self) -> bool: ...

    def tolerance(self, chatters: bool) -> float: ...

    def evaluated(self, stride: float) -> Floats: ...


Current = TypeVar("Current", bound=Iterate)


def iterate_policies(
    improve: Callable[[Floats], Current], weights: Floats, *, warm: bool = False, can_cycle: bool = True
) -> tuple[Current, Status]:
    """The last iterate, and how the search ended. Whether a run would reach that fixed point is another question."""
    stride = _Stride(warm, can_cycle)
    for _ in range(_ROUNDS if can_cycle else _SURE_ROUNDS):
        current = improve(weights)
        if current.gap <= current.tolerance(stride.chatters):
            return current, Status.CONVERGED
        if current.lost:
            return current, Status.DIVERGED
        if not stride.adapt(current.gap):
            break
        weights = current.evaluated(stride.length)
    return current, Status.UNSETTLED


class _Stride:
    def __init__(self, warm: bool, can_cycle: bool) -> None:
        self.length = _FIRST_STRIDE * (_GROWTH**2 if warm else 1.0)
        self._can_cycle, self._gap, self._setbacks = can_cycle, math.inf, 0

    @property
    def chatters(self) -> bool:
        """Where a few states' best actions flip back and forth, there is no exact fixed point to wait for."""
        return self._setbacks > 1

    def adapt(self, gap: float) -> bool:
        """Lengthen after progress and shorten after a setback. False once there have been too many of those."""
        if self._can_cycle and not gap < self._gap:
            self.length, self._setbacks = max(self.length / _GROWTH**2, 1.0), self._setbacks + 1
        else:
            self.length *= _GROWTH
        self._gap = gap
        return self._setbacks <= _SETBACKS
