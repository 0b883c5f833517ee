"""A part of a log, or all of it, as the sums that a fit needs. Weights and sums are tables, as in `regression`."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import sparse

from untriad._base.arrays import Flags, Floats, Matrix
from untriad.analysis.transitions import dense
from untriad.offline.mixing import Mixed, mixed, single
from untriad.offline.moments import Moments, products
from untriad.offline.pieces import Piece, Points, Source
from untriad.offline.regression import THIN, DenseGram, Gram, Penalties, Regression, SparseGram, TableGram

Choice = Callable[[Points], Floats]  # a policy: the m×A probabilities at some points

MOST_MOMENTS = 2500  # weights up to which the matrix N may be formed
_FEW_WEIGHTS = 256  # the same for countable states, whose products are cheap without it
_SMALL_TABLE = 2**16  # cells of a table of successors that is quicker to fill than to sort


@dataclass(frozen=True, eq=False)
class Tally:
    """Transitions counted by point and action."""

    points: Points
    counts: Floats  # m×A
    paid: Floats  # m×A: total rewards
    successors: sparse.coo_array  # (m·A)×m: counts of the steps that go on

    def __add__(self, other: "Tally") -> "Tally":
        successors = (self.successors + other.successors).tocoo()
        return Tally(self.points, self.counts + other.counts, self.paid + other.paid, successors)

    @cached_property
    def onward(self) -> Mixed:
        """For each point, the sum of x over the steps that lead to it."""
        points, steps, shape = self.points, self.successors, self.counts.shape
        if (taken := single(points, np.sign(self.counts))) is None:
            taken = Mixed(
                lambda weights: (points.features @ weights).ravel(), lambda each: points.turned @ each.reshape(shape)
            )
        else:
            steps = sparse.coo_array((steps.data, (steps.row // shape[1], steps.col)), shape=(shape[0], shape[0]))
        back = steps.T
        return Mixed(
            lambda weights: np.atleast_1d(back @ taken.values(weights)),
            lambda each: taken.sums(np.atleast_1d(steps @ each)),
        )


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """The matrix N of one policy, which turns weights into Σx·(discounted next value)."""

    ahead: Callable[[Floats], Floats]  # N
    behind: Callable[[Floats], Floats]  # Nᵀ
    readout: Floats  # its inner product with the weights is the policy's value


def given(points: Points) -> Floats:
    """The policy that is being evaluated."""
    assert points.policy is not None
    return points.policy


class Part:
    """The rows of `source` whose group is flagged in `groups`, or all of them. The start states are always all.

    If `members` of a held source divide those rows among them, their sums are added up and no row is read.
    """

    def __init__(self, source: Source, groups: Flags | None = None, members: Sequence["Part"] = ()) -> None:
        self.source, self.groups, self.task, self._members = source, groups, source.task, members
        self.shape = (source.features.size + 1, source.n_actions)
        most = _FEW_WEIGHTS if source.countable else min(MOST_MOMENTS, source.log.n_rows)
        self._explicit = self.shape[0] * self.shape[1] <= most
        self._given: Moments | None = None  # under the source's own policy
        self._kept: Moments | None = None  # under the last of any other
        self._policies: Sequence[Floats | None] = ()  # at each tally, as `_kept` has counted them
        self._sums: list[Matrix] = _added(each._sums for each in members) if members else _added(self._summands())
        going, self.paid, mean, *blocks = self._sums
        self._going, self.mean, self.n_rows = float(going), mean, round(mean[-1].sum())
        self.gram: Gram
        if source.tabular:
            self.gram = TableGram(mean[:-1])
        elif source.thin:
            self.gram = SparseGram([sparse.csr_array(block) for block in blocks])
        else:
            used = np.arange(self.shape[0]) if source.leading is None else source.leading
            self.gram = DenseGram(np.stack([dense(block) for block in blocks]), used)

    def _summands(self) -> Iterator[list[Matrix]]:
        """Each tally's steps that go on, Σx·reward, Σx, and Σφφᵀ for each action."""
        source = self.source
        if self._explicit and source.policy is not None:  # the same pass gives N
            self._given = Moments(*self.shape)
        for tally in self.tallies():
            points, squares = tally.points, []
            if self._given is not None:
                self._given.add(points, tally.successors, given(points))
            if not source.tabular:
                features = points.features if source.leading is None else points.features[:, source.leading]
                for counts in tally.counts.T:
                    rows = np.flatnonzero(counts > 0)
                    squares.append(products(features, rows, rows, counts[rows]))
            yield [tally.successors.data.sum(), points.turned @ tally.paid, points.turned @ tally.counts, *squares]

    def pieces(self) -> Iterator[Piece]:
        for piece in self.source.pieces():
            yield piece if self.groups is None else piece.only(self.groups.take(piece.group))

    def tallies(self) -> Iterable[Tally]:
        return self._tallies if self.source.held else self._count()

    @cached_property
    def _tallies(self) -> list[Tally]:
        return _added(each._tallies for each in self._members) if self._members else list(self._count())

    def _count(self) -> Iterator[Tally]:
        total = None
        for piece in self.pieces():
            if total is not None and total.points is not piece.points:
                yield total
                total = None
            tally = _tally(piece, self.source.n_actions, self.source.countable)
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
        plain = self._moments(choice) if self._explicit else self._products(choice)
        if not self.task.average:
            return plain
        return Bootstrap(
            lambda weights: plain.ahead(weights) - self.mean * self.level(weights),
            lambda weights: plain.behind(weights) - self.mean * self.level(weights),
            self.mean / self.n_rows,
        )

    def _products(self, choice: Choice) -> Bootstrap:
        def mixtures() -> Iterator[tuple[Tally, Mixed]]:
            return ((tally, mixed(tally.points, choice(tally.points))) for tally in self.tallies())

        kept, discount = list(mixtures()) if self.source.held else None, self.task.discount

        def ahead(weights: Floats) -> Floats:
            terms = (tally.onward.sums(policy.values(weights)) for tally, policy in kept or mixtures())
            return discount * sum(terms, np.zeros(self.shape))

        def behind(weights: Floats) -> Floats:
            terms = (policy.sums(tally.onward.values(weights)) for tally, policy in kept or mixtures())
            return discount * sum(terms, np.zeros(self.shape))

        starts = sum(policy.sums(tally.points.starts) for tally, policy in kept or mixtures())
        return Bootstrap(ahead, behind, _per_start(np.asarray(starts)))

    def _moments(self, choice: Choice) -> Bootstrap:
        """At most one pass, after which a product costs nothing that grows with the log."""
        if choice is given and self._given is not None:
            found = [self._given]
        elif self.source.held:
            members = self._members or [self]
            policies = [choice(tally.points) for tally in members[0]._tallies]
            found = [each._under(policies) for each in members]
        else:
            found = [Moments(*self.shape)]
            for tally in self.tallies():
                found[0].add(tally.points, tally.successors, choice(tally.points))
        cross, starts = _added([each.cross, each.starts] for each in found)
        matrix = self.task.discount * cross.reshape(starts.size, -1)
        if len(matrix) > _FEW_WEIGHTS and np.count_nonzero(matrix) < THIN * matrix.size:
            matrix = sparse.csr_array(matrix)
        return Bootstrap(
            lambda weights: (matrix @ weights.ravel()).reshape(self.shape),
            lambda weights: (weights.ravel() @ matrix).reshape(self.shape),
            _per_start(starts),
        )

    def _under(self, policies: list[Floats]) -> Moments:
        """The moments of a held part, brought up to date."""
        if self._kept is None:
            self._kept, self._policies = Moments(*self.shape), [None] * len(policies)
        for tally, policy, before in zip(self._tallies, policies, self._policies, strict=True):
            self._kept.add(tally.points, tally.successors, policy, before)
        self._policies = policies
        return self._kept


def _added(lists: Iterable[list[Any]]) -> list[Any]:
    return reduce(lambda total, more: list(map(operator.add, total, more)), lists)


def _per_start(sums: Floats) -> Floats:
    return sums / max(sums[-1].sum(), 1e-300)


def _tally(piece: Piece, actions: int, recurring: bool) -> Tally:
    points = len(piece.points.states)
    pairs, size = piece.at.astype(np.intp) * actions + piece.actions, points * actions
    rows, columns = pairs[piece.going].astype(np.int32), piece.to[piece.going]
    if size * points <= _SMALL_TABLE:
        table = np.bincount(rows * points + columns, minlength=size * points).reshape(size, points)
        successors = sparse.coo_array(table.astype(float))
    else:
        successors = sparse.coo_array((np.ones(len(rows)), (rows, columns)), shape=(size, points))
        successors = successors.tocsr().tocoo() if recurring else successors
    return Tally(
        piece.points,
        np.bincount(pairs, minlength=size).astype(float).reshape(points, actions),
        np.bincount(pairs, piece.rewards, size).astype(float).reshape(points, actions),
        successors,
    )
