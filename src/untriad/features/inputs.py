"""A state's columns as networks and trees take them: standardised numbers, and bins."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from untriad._base.arrays import Flags, Floats
from untriad._base.compiling import compiled
from untriad._base.errors import InputError
from untriad.features.forest import BINS, Bins
from untriad.features.maps import LARGEST, checked, inliers
from untriad.features.network import Singles
from untriad.features.schema import Schema

_LABELS = 64  # of a category, the commonest, that get an input each
_FEW_IDS = 4  # cuts, which trees can all make in any order
_FURTHEST, _LONG_TAIL = 8.0, 4.0  # standard deviations; the second is where a long tail has its last two thousandths


@dataclass(eq=False)
class Encoder:
    """A network gets 1, each number, a flag for each number that has had gaps, and the categories one-hot.

    Numbers pass through an inverse hyperbolic sine, which leaves their bulk alone and draws in a long tail.
    One that has such a tail also enters as it is, since amounts of money often grow in proportion to it.
    """

    schema: Schema
    scales: Floats  # 4×m: the median and width of each number, and the mean and deviation after the sine
    edges: Floats  # m×(BINS − 2), rising; bin 0 is for gaps
    gaps: Flags  # m
    tails: Floats  # m: the standard deviation of each number that has a long tail, and otherwise 0
    ranks: NDArray[np.int64]  # of every label within its category, the commonest first

    def __post_init__(self) -> None:
        count, sizes = len(self.schema.numeric), list(self.schema.categories.values())
        self.scales, self.edges = (
            checked("scales", self.scales, (4, count)),
            checked("edges", self.edges, (count, BINS - 2)),
        )
        self.gaps, self.ranks = (
            checked("gaps", self.gaps, (count,), bool),
            checked("ranks", self.ranks, (sum(sizes),), int),
        )
        self.tails = checked("tails", self.tails, (count,))
        if (self.scales[1::2] <= 0).any():
            raise InputError("The widths and deviations in the array 'scales' must be positive.")
        # A label that the log never had is -1, and ranks last.
        self._ranks = [np.append(each, BINS).clip(0) for each in np.split(self.ranks, np.cumsum(sizes))[:-1]]

    @staticmethod
    def fit(schema: Schema, sample: Floats) -> "Encoder":
        numbers = sample[:, schema.numeric]
        scales, edges = np.empty((4, numbers.shape[1])), np.full((numbers.shape[1], BINS - 2), LARGEST)
        tails = np.zeros(numbers.shape[1])
        for j, column in enumerate(numbers.T):
            values = np.sort(inliers(np.zeros(1) if np.isnan(column).all() else column[~np.isnan(column)]))
            low, median, high = values[np.array([1, 2, 3]) * len(values) // 4]
            width = 2 * (high - low) or np.abs(values - median).max() or 1.0
            drawn = np.arcsinh((values - median) / width)
            scales[:, j] = median, width, drawn.mean(), drawn.std() or 1.0
            cuts, deviation = np.unique(values), width * ((values - median) / width).std()
            if len(cuts) > _LABELS and np.quantile(np.abs(values - median), 0.998) > _LONG_TAIL * deviation:
                tails[j] = deviation
            if len(cuts) > BINS - 1:
                cuts = np.unique(values[np.linspace(0, len(values) - 1, BINS - 1).astype(int)])
            edges[j, : len(cuts) - 1] = (cuts[1:] + cuts[:-1]) / 2
        counts = (np.bincount(sample[:, j].astype(int), minlength=size) for j, size in schema.categories.items())
        ranks = [np.argsort(np.argsort(-each, kind="stable")) for each in counts]
        return Encoder(
            schema, scales, edges, np.isnan(numbers).sum(axis=0) > 0, tails, np.concatenate([np.zeros(0, int), *ranks])
        )

    @cached_property
    def owners(self) -> NDArray[np.intp]:
        """The column behind each input; -1 for the constant."""
        numeric = np.array(self.schema.numeric, np.intp)
        labels = (np.full(min(size, _LABELS), j) for j, size in self.schema.categories.items())
        return np.concatenate([[-1], numeric, numeric[self.gaps], numeric[self.tails > 0], *labels])

    @cached_property
    def maybe_ids(self) -> list[int]:
        """The columns of whole numbers that have a bin for each value, and so could as well be labels."""
        cuts = [edges[edges < LARGEST] for edges in self.edges]
        pairs = zip(self.schema.numeric, cuts, strict=True)
        return [j for j, each in pairs if _FEW_IDS < len(each) < BINS - 2 and not (2 * each % 1).any()]

    def dense(self, states: Floats) -> Singles:
        median, width, mean, deviation = self.scales
        count, out = len(median), np.zeros((len(states), len(self.owners)), np.float32)
        with np.errstate(over="ignore"):
            drawn = np.arcsinh(((states[:, self.schema.numeric] - median) / width).astype(np.float32))
            drawn, long = np.clip((drawn - mean) / deviation, -_FURTHEST, _FURTHEST), self.tails > 0
            plain = (states[:, np.array(self.schema.numeric, np.intp)[long]] - median[long]) / self.tails[long]
        gaps, start = np.isnan(drawn), 1 + count + np.count_nonzero(self.gaps)
        drawn[gaps] = 0
        out[:, 0], out[:, 1 : 1 + count], out[:, 1 + count : start] = 1, drawn, gaps[:, self.gaps]
        out[:, start : start + plain.shape[1]] = np.nan_to_num(np.clip(plain, -4 * _FURTHEST, 4 * _FURTHEST)) / 2
        start += plain.shape[1]
        for (j, size), ranks in zip(self.schema.categories.items(), self._ranks, strict=True):
            rank = ranks.take(states[:, j].astype(np.intp))
            rows = np.flatnonzero(rank < min(size, _LABELS))
            out[rows, start + rank[rows]] = 1
            start += min(size, _LABELS)
        return out

    def bins(self, states: Floats) -> Bins:
        out = np.empty(states.shape, np.uint8)
        for j, edges in zip(self.schema.numeric, self.edges, strict=True):
            out[:, j] = compiled(_binned)(np.ascontiguousarray(states[:, j]), edges)
        for j, ranks in zip(self.schema.categories, self._ranks, strict=True):
            out[:, j] = ranks.take(states[:, j].astype(np.intp)).clip(max=BINS - 1)
        return out

    def __call__(self, states: Floats) -> "Inputs":
        return Inputs(self, states)

    def arrays(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("scales", "edges", "gaps", "tails", "ranks")}


def _binned(values: Floats, edges: Floats) -> Bins:
    """One more than the edges below each value, and 0 for a gap. A search without branches is several times NumPy's."""
    out = np.zeros(len(values), np.uint8)
    for i in range(len(values)):
        below, step = 0, (len(edges) + 2) // 2
        while step:
            below += step * (edges[min(below + step, len(edges)) - 1] < values[i])
            step //= 2
        out[i] = 0 if np.isnan(values[i]) else 1 + min(below, len(edges))
    return out


@dataclass(eq=False)
class Inputs:
    """Some encoded states, with each form worked out when it is first needed."""

    encoder: Encoder
    states: Floats

    @cached_property
    def dense(self) -> Singles:
        return self.encoder.dense(self.states)

    @cached_property
    def bins(self) -> Bins:
        return self.encoder.bins(self.states)

    def __len__(self) -> int:
        return len(self.states)
