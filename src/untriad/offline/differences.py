"""The difference of two values from one log. They rest on the same episodes, so much of their error cancels."""

import math

import numpy as np
from scipy.special import stdtrit

from untriad._base.arrays import Floats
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
    rest, other_rest = _beyond_sampling(first, mine), _beyond_sampling(second, theirs)
    alike = _overlap(first, second)
    together, apart = np.abs(rest - other_rest).max(), np.hypot(rest, other_rest[::-1])
    below, above = np.sqrt(paired**2 + alike * together**2 + (1 - alike) * apart**2).tolist()
    centre = value + first.offset - second.offset
    return Measured(value, (max(min(centre - below, value), widest[0]), min(max(centre + above, value), widest[1])))


def _beyond_sampling(estimate: Estimate, sampling: float) -> Floats:
    """What the interval allows below and above the value for rare events and for approximation."""
    return np.sqrt(np.maximum((np.array(estimate.interval) - estimate.value - estimate.offset) ** 2 - sampling**2, 0))


def _overlap(first: Estimate, second: Estimate) -> float:
    """Those allowances cancel as far as two policies lean on the same rows, and leave the same actions uncovered."""
    # A model's own noise blurs its moves, so its rows' importance says more.
    known = len(first.leaning) and len(second.leaning)
    mine, theirs = (each.leaning if known else each.moves for each in (first, second))
    apart = min(float(np.var(mine - theirs) / ((mine.var() + theirs.var()) or 1.0)), 1.0)
    gaps = np.array([[action.uncovered for action in each.actions] for each in (first, second)])
    return (1 - apart) * (1 - np.abs(gaps[0] - gaps[1]).sum() / (gaps.sum() + POORLY_COVERED))
