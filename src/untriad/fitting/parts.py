"""A part of a log, or all of it, as the sums that a fit needs. Weights and sums are tables, as in `regression`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from untriad.analysis.transitions import dense
from untriad.fitting.pieces import Piece, Points, Source
from untriad.fitting.regression import DenseGram, Gram, Penalties, Regression, SparseGram, TableGram
from untriad.problems.representation import Matrix
from untriad.problems.tables import Flags, Floats

Choice = Callable[[Points], Floats]  # a policy: the m×A probabilities at some points

MOST_MOMENTS = 2500  # weights up to which the matrix N may be formed


@dataclass(frozen=True, eq=False)
class Tally:
    """Transitions counted by point and action."""

    points: Points
    counts: Floats  # m×A
    paid: Floats  # m×A: total rewards
    successors: sparse.csr_array  # (m·A)×m: counts of the steps that go on

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.points, self.counts + other.counts, self.paid + other.paid, self.successors + other.successors
        )


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """The matrix N of one policy, which turns weights into Σx·(discounted next value)."""

    ahead: Callable[[Floats], Floats]  # N
    behind: Callable[[Floats], Floats]  # Nᵀ
    readout: Floats  # its inner product with the weights is the policy's value


class Part:
    """The rows of `source` whose group is flagged in `groups`, or all of them. The start states are always all."""

    def __init__(self, source: Source, groups: Flags | None = None) -> None:
        self.source, self.groups, self.task = source, groups, source.task
        self.shape = (source.features.size + 1, source.n_actions)
        self._tallies = list(self._count()) if source.held else None
        paid, mean = np.zeros(self.shape), np.zeros(self.shape)
        blocks: list[Matrix] = []
        self._going = 0.0
        for tally in self.tallies():
            features = tally.points.features
            self._going += tally.successors.sum()
            paid += features.T @ tally.paid
            mean += features.T @ tally.counts
            if not source.tabular:
                features = features if source.leading is None else features[:, source.leading]
                more = [_squares(features, counts) for counts in tally.counts.T]
                blocks = [old + new for old, new in zip(blocks, more, strict=True)] if blocks else more
        self.paid, self.mean, self.n_rows = paid, mean, round(mean[-1].sum())
        self.gram: Gram
        if source.tabular:
            self.gram = TableGram(mean[:-1])
        elif source.thin:
            self.gram = SparseGram([sparse.csr_array(block) for block in blocks])
        else:
            used = np.arange(self.shape[0]) if source.leading is None else source.leading
            self.gram = DenseGram(np.stack([dense(block) for block in blocks]), used)

    def pieces(self) -> Iterator[Piece]:
        for piece in self.source.pieces():
            yield piece if self.groups is None else piece.only(self.groups[piece.group])

    def tallies(self) -> Iterable[Tally]:
        return self._count() if self._tallies is None else self._tallies

    def _count(self) -> Iterator[Tally]:
        total = None
        for piece in self.pieces():
            if total is not None and total.points is not piece.points:
                yield total
                total = None
            tally = _tally(piece, self.source.n_actions)
            total = tally if total is None else total + tally
        if total is not None:
            yield total

    def regression(self, shrinkage: float, ridge: float) -> Regression:
        return self.gram.regression(Penalties.of(self.source.sizes, shrinkage, ridge * self.n_rows))

    def size(self, weights: Floats) -> float:
        """The root mean square of the predictions."""
        return float(np.sqrt(max(np.vdot(weights, self.gram.times(weights)), 0.0) / self.n_rows))

    def level(self, weights: Floats) -> float:
        """The mean prediction."""
        return float(np.vdot(self.mean, weights) / self.n_rows)

    def spread(self, weights: Floats) -> float:
        """The predictions' standard deviation."""
        centred = weights.copy()
        centred[-1] -= self.level(weights)
        return self.size(centred)

    @property
    def finite(self) -> bool:
        """Whether the rows have values: with no discount, some must end an episode."""
        return self.task.average or self.task.discount * self._going < self.n_rows

    @cached_property
    def flat(self) -> Floats:
        """The fixed point of the constant alone."""
        weights = np.zeros(self.shape)
        going = 0.0 if self.task.average else self.task.discount * self._going
        weights[-1] = self.paid[-1].sum() / max(self.n_rows - going, 1e-9)
        return weights

    def bootstrap(self, choice: Choice) -> Bootstrap:
        """For average reward, the mean prediction is the rate. That settles the values' free shift."""
        weights = self.shape[0] * self.shape[1]
        worth = not self.source.countable and weights <= min(MOST_MOMENTS, self.n_rows)
        plain = self._moments(choice) if worth else self._products(choice)
        if not self.task.average:
            return plain
        return Bootstrap(
            lambda weights: plain.ahead(weights) - self.mean * self.level(weights),
            lambda weights: plain.behind(weights) - self.mean * self.level(weights),
            self.mean / self.n_rows,
        )

    def _products(self, choice: Choice) -> Bootstrap:
        kept = None if self._tallies is None else [(tally, choice(tally.points)) for tally in self._tallies]

        def each() -> Iterator[tuple[Tally, Matrix, Floats]]:
            for tally, policy in kept or ((tally, choice(tally.points)) for tally in self.tallies()):
                yield tally, tally.points.features, policy

        def ahead(weights: Floats) -> Floats:
            result = np.zeros(self.shape)
            for tally, features, policy in each():
                values = np.einsum("sa,sa->s", features @ weights, policy)
                result += features.T @ (tally.successors @ values).reshape(policy.shape)
            return self.task.discount * result

        def behind(weights: Floats) -> Floats:
            result = np.zeros(self.shape)
            for tally, features, policy in each():
                arrivals = tally.successors.T @ (features @ weights).ravel()
                result += features.T @ (arrivals[:, None] * policy)
            return self.task.discount * result

        starts = sum(features.T @ (tally.points.starts[:, None] * policy) for tally, features, policy in each())
        return Bootstrap(ahead, behind, _per_start(np.asarray(starts)))

    def _moments(self, choice: Choice) -> Bootstrap:
        """One pass, after which a product costs nothing that grows with the log."""
        size, actions = self.shape
        cross, starts = np.zeros((size, actions, size, actions)), np.zeros(self.shape)
        for tally in self.tallies():
            features, policy = tally.points.features, choice(tally.points)
            starts += features.T @ (tally.points.starts[:, None] * policy)
            steps = tally.successors.tocoo()
            at, taken = np.divmod(steps.row, actions)
            for action in range(actions):
                mine = taken == action
                here, there, counts = at[mine], steps.col[mine], steps.data[mine]
                for following, chances in enumerate(policy[there].T):
                    if len(rows := np.flatnonzero(chances)):
                        weighted = features[here[rows]] * (counts[rows] * chances[rows])[:, None]
                        cross[:, action, :, following] += dense(weighted.T @ features[there[rows]])
        matrix = self.task.discount * cross.reshape(size * actions, -1)
        matrix = matrix if self.source.dense else sparse.csr_array(matrix)
        return Bootstrap(
            lambda weights: (matrix @ weights.ravel()).reshape(self.shape),
            lambda weights: (weights.ravel() @ matrix).reshape(self.shape),
            _per_start(starts),
        )


def _per_start(sums: Floats) -> Floats:
    return sums / max(sums[-1].sum(), 1e-300)


def _tally(piece: Piece, actions: int) -> Tally:
    points = len(piece.points.states)
    pairs, size = piece.at.astype(np.intp) * actions + piece.actions, points * actions
    steps = (np.ones(np.count_nonzero(piece.going)), (pairs[piece.going], piece.to[piece.going]))
    return Tally(
        piece.points,
        np.bincount(pairs, minlength=size).astype(float).reshape(points, actions),
        np.bincount(pairs, piece.rewards, size).astype(float).reshape(points, actions),
        sparse.csr_array(steps, shape=(size, points)),
    )


def _squares(features: Matrix, counts: Floats) -> Matrix:
    rows = np.flatnonzero(counts)
    scaled = features[rows] * np.sqrt(counts[rows])[:, None]
    return scaled.T @ scaled
