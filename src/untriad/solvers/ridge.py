"""The search behind `ridge="auto"`: none where none is needed, and otherwise one that is stable with a margin.

No constant would do: 0 diverges on w-to-2w, 0.1 diverges on Baird, and 0.001 ruins the values of a large table. Nor
would a bisection, since stability is not monotone in the ridge. So each candidate is tried for itself.

A problem's ridge shrinks the values toward 0, which can be far off, so `analysis.ridge` ranks the ridges `near_edge` by
a forecast of their error. A log's shrinks them toward the logged policy's, so `offline.fits` takes `second_safe_rung`.
A live run has neither model nor log, and `engine` raises its ridge when predictions pass the rewards' bound.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

MARGIN = 0.5  # of the margin that a table has, 1 − γ
LONGEST = 100.0  # the horizon that sets the margin where nothing fades

_STRIDE = 4.0
_DESCENTS = 24
_CLOSEST = 0.01  # of the edge of stability: the nearest that a candidate comes to it


@dataclass(frozen=True)
class RidgeChoice:
    ridge: float
    reason: str  # one plain sentence


class RidgeSearch(ABC):
    heaviest: float  # a ridge that outweighs the data
    merit: str  # of the ridge that `pick` finds, in words
    last_resort: str  # what the heaviest does, in words

    @abstractmethod
    def fault(self) -> str | None:
        """What goes wrong without a ridge, if anything does."""

    @abstractmethod
    def safe(self, ridge: float) -> bool:
        """Whether the update is stable there, with the margin to spare."""

    @abstractmethod
    def pick(self) -> float | None: ...

    def choose(self) -> RidgeChoice:
        if (fault := self.fault()) is None:
            return RidgeChoice(0.0, "No ridge is needed: the update is stable without one.")
        if (ridge := self.pick()) is None:
            return RidgeChoice(self.heaviest, f"Without a ridge {fault}; only one that {self.last_resort} is safe.")
        return RidgeChoice(ridge, f"Without a ridge {fault}; {ridge:.3g} is {self.merit}.")

    def near_edge(self, count: int) -> list[float]:
        """Rising ridges that crowd at the highest edge of safety, where the answer changes fastest."""
        edge, stride = self.heaviest / _STRIDE**3, _STRIDE
        for _ in range(_DESCENTS):
            if not self.safe(edge / stride):
                break
            edge /= stride
        while stride > 1 + 2 * _CLOSEST:
            stride **= 0.5
            if self.safe(edge / stride):
                edge /= stride
        return (edge + np.append(0, np.geomspace(_CLOSEST * edge, self.heaviest, count))).tolist()

    def second_safe_rung(self, lightest: float, least: float) -> float | None:
        """The second of two in a row, since just past the edge the answer is huge. None below `least` is tried."""
        rungs = range(math.ceil(math.log(self.heaviest / lightest, _STRIDE)), -1, -1)
        failed = None
        # The heavier goes first: if it fails, it rules out two pairs at the cost of one fit.
        for lighter, heavier in pairwise(each for rung in rungs if (each := self.heaviest / _STRIDE**rung) >= least):
            if lighter != failed:
                if not self.safe(heavier):
                    failed = heavier
                elif self.safe(lighter):
                    return heavier
        return None
