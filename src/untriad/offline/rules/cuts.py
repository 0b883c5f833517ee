"""The places at which a rule may divide a column: round thresholds, or between labels."""

import math
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal
from itertools import pairwise

import numpy as np

from untriad._base.arrays import Flags, Floats, Indices
from untriad.features import Column
from untriad.model.conditions import Among, Between, Test

_THRESHOLDS = 48
_SINGLE = 2e-7  # the rounding of a float32


@dataclass(frozen=True, eq=False)
class Thresholds:
    """Bin 0 is for gaps, and the others rise."""

    column: int
    edges: Floats
    gaps: bool  # whether the log has any
    ordered = True

    @staticmethod
    def fit(place: int, column: Column, sample: Floats) -> "Thresholds":
        values = np.sort(sample[~np.isnan(sample)])
        knots = np.unique(values)
        if len(knots) > _THRESHOLDS + 1:
            # Closer together in the tails, where a rule for a few extreme cases may lie.
            levels = (1 - np.cos(np.linspace(0, np.pi, _THRESHOLDS + 1))) / 2
            knots = np.unique(values[np.round(levels * (len(values) - 1)).astype(int)])
        return Thresholds(place, np.array([roundest(*pair) for pair in pairwise(knots.tolist())]), column.gaps)

    @property
    def size(self) -> int:
        return len(self.edges) + 2

    def bins(self, values: Floats) -> Indices:
        return np.where(np.isnan(values), 0, 1 + self.edges.searchsorted(values, side="right"))

    def test(self, passing: Flags, weights: Floats) -> Test:
        """That of some bins, which lie together. A gap that the log never had passes no test."""
        inside, ends = np.flatnonzero(passing[1 : self.size]), [-math.inf, *self.edges.tolist(), math.inf]
        low, high = (ends[inside[0]], ends[inside[-1] + 1]) if len(inside) else (0.0, 0.0)
        return Between(self.column, low, high, bool(passing[0]) and self.gaps)


@dataclass(frozen=True, eq=False)
class Labels:
    """Bin 0 is for gaps in a number, bin 1 for all rare or new values, and each common value has one of its own."""

    column: int
    values: Floats
    gaps: bool
    ordered = False

    @staticmethod
    def fit(place: int, column: Column, sample: Floats, most: int) -> "Labels":
        values, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
        return Labels(place, np.sort(values[np.argsort(-counts, kind="stable")[:most]]), column.gaps)

    @property
    def size(self) -> int:
        return len(self.values) + 2

    def bins(self, values: Floats) -> Indices:
        places = self.values.searchsorted(values)
        common = np.append(self.values, np.nan)[places] == values
        return np.where(np.isnan(values), 0, np.where(common, 2 + places, 1))

    def test(self, passing: Flags, weights: Floats) -> Test:
        """It lists the side with fewer labels, so that those which were not seen here go with the many."""
        sides = [self.values[(passing[2 : self.size] == side) & (weights[2 : self.size] > 0)] for side in (True, False)]
        negated = bool(passing[1]) if weights[1] > 0 else len(sides[True]) < len(sides[False])
        return Among(self.column, tuple(sides[negated].tolist()), negated, bool(passing[0]) and self.gaps)


Cuts = Thresholds | Labels


def roundest(low: float, high: float) -> float:
    """The number with the fewest digits above `low`, up to `high`. It is clear of `low` as a float32 too."""
    if low < 0 <= high:
        return 0.0
    clear, top = min(low + _SINGLE * abs(low), low / 2 + high / 2), Decimal(repr(high))
    first = math.ceil(math.log10(max(abs(low), abs(high))))
    for power in range(first, first - 17, -1):
        for step in (Decimal(10) ** power, Decimal(10) ** power / 2):
            if (found := float((top / step).to_integral_value(ROUND_FLOOR) * step)) > clear:
                return found
    return high
