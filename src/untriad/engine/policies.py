"""Choosing among actions by their values."""

import math

import numpy as np

from untriad.engine.cpu.binding import inline
from untriad.engine.sources.randomness import hashed
from untriad.engine.state import Pointer, Run


@inline
def tie_key(run: Run, action: int) -> np.uint64:
    """Of equally good actions, the one with the largest key wins.

    It is a hash and not a draw, so the compiler can drop it wherever only the best value matters.
    """
    return hashed(run, (run.steps << 20) + action)


@inline
def soften(values: Pointer, count: int, top: float, temperature: float) -> float:
    """Turn values, of which `top` is the largest, into their softmax, and return their mean under it."""
    whole, mean, sharpness = 0.0, 0.0, 1.0 / temperature
    for action in range(count):
        odds = math.exp((values[action] - top) * sharpness)
        mean += odds * values[action] if odds > 0.0 else 0.0
        whole += odds
        values[action] = odds
    for action in range(count):
        values[action] *= 1.0 / whole
    return mean / whole


@inline
def pick(shares: Pointer, count: int, chance: float) -> int:
    choice = 0
    for action in range(count - 1):
        chance -= shares[action]
        choice += chance >= 0.0
    return choice
