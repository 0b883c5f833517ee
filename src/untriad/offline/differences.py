"""The difference of two values from one log. They rest on the same episodes, so much of their error cancels."""

import math

import numpy as np
from scipy.special import stdtrit

from untriad.offline.result import POORLY_COVERED, Estimate, Measured


def difference(first: Estimate, second: Estimate) -> Measured:
    """`first` less `second`, with a 95% interval."""
    value, (low, high), (other_low, other_high) = first.value - second.value, first.interval, second.interval
    widest = low - other_high, high - other_low
    if first is second and math.isfinite(value):
        return Measured(0.0, (0.0, 0.0))
    comparable = len(first.moves) == len(second.moves) > 1
    if not (comparable and all(np.isfinite(each).all() for each in (widest, first.moves, second.moves))):
        return Measured(value, widest)
    reach = float(stdtrit(len(first.moves) - 1, 0.975)) * math.sqrt(len(first.moves))
    mine, theirs, paired = (
        reach * each.std(ddof=1) for each in (first.moves, second.moves, first.moves - second.moves)
    )
    # The rest of each interval allows for rare events and approximation. That cancels as far as the policies lean on
    # the same rows, and leave the same actions uncovered.
    rest = [
        math.sqrt(max(half**2 - own**2, 0))
        for half, own in (((high - low) / 2, mine), ((other_high - other_low) / 2, theirs))
    ]
    apart = min(paired / (math.hypot(mine, theirs) or 1.0), 1.0) ** 2
    gaps = np.array([[action.uncovered for action in each.actions] for each in (first, second)])
    alike = (1 - apart) * (1 - np.abs(gaps[0] - gaps[1]).sum() / (gaps.sum() + POORLY_COVERED))
    half = math.sqrt(paired**2 + (rest[0] - rest[1]) ** 2 + 2 * (1 - alike) * rest[0] * rest[1])
    centre = sum(widest) / 2
    return Measured(value, (min(max(centre - half, widest[0]), value), max(min(centre + half, widest[1]), value)))
