"""The small tree whose leaves, with one action each, earn most.

Splitting greedily misses a split that pays only through later ones. So a tree is grown too large, and pruned to the
best of its subtrees. Then each split is chosen again for the subtrees below it (Carreira-Perpiñán and Tavallali 2018).
The best of several starts wins.
"""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from untriad._base.arrays import Flags, Floats, Indices
from untriad.model.conditions import Condition, Test, joined
from untriad.offline.rules.cuts import Cuts

_OVERGROWN = 3  # times the leaves that are kept
_ROUNDS = 3
_HALVED = (), (0,), (1,), (0, 1, 2)
_FEWEST_ACTIONS = 12  # that are considered


@dataclass(eq=False)
class Node:
    """A leaf with its `action`, or else a split that sends the bins in `left` of one of the cuts to its first child."""

    action: int = 0
    cut: int = 0
    left: Flags = field(default_factory=lambda: np.zeros(0, bool))
    children: tuple["Node", ...] = ()

    @property
    def size(self) -> int:
        return sum(child.size for child in self.children) or 1


class Grower:
    """`gains` are n×A. A leaf costs `price` times what the best action in every row would earn over the best one."""

    def __init__(
        self, cuts: Sequence[Cuts], states: Floats, gains: Floats, weights: Floats, leaves: int, price: float
    ) -> None:
        self._cuts, self._leaves, self._weights = cuts, leaves, weights
        self._width = max((cut.size for cut in cuts), default=1)
        self._bins = np.array([cut.bins(states[:, cut.column]) for cut in cuts], np.intp).reshape(-1, len(states))
        gains = weights[:, None] * (gains - gains.max(axis=1, keepdims=True))
        self._gains = gains = gains[:, _useful(gains, max(2 * leaves, _FEWEST_ACTIONS))]
        gains -= gains.max(axis=1, keepdims=True)
        gains /= -gains.sum(axis=0).max() or 1.0
        self._price, self._rows = price, np.arange(len(states))
        self._stakes = -gains.mean(axis=1) + 1e-9 * weights / weights.sum()
        # A gap may go with the low numbers or with the high ones, so such a cut is searched in two orders.
        twice = [j for j, cut in enumerate(cuts) if cut.ordered and cut.gaps]
        self._searched = np.array([*range(len(cuts)), *twice], np.intp)
        self._orders = np.tile(np.arange(self._width), (len(self._searched), 1))
        self._orders[len(cuts) :] = np.roll(np.arange(self._width), -1)
        self._unordered = [j for j, cut in enumerate(cuts) if not cut.ordered]

    def best(self, *, thorough: bool) -> Node:
        """If `thorough`, trees also start from halving the first cuts, which should be the most telling ones."""
        trees = [self._improved(Node(), smooth=True)]
        if thorough:
            starts = dict.fromkeys(tuple(j for j in cuts if j < len(self._cuts)) for cuts in _HALVED)
            trees += [self._improved(self._halved(cuts, self._rows), smooth=bool(cuts)) for cuts in starts]
        return max(trees, key=self._worth)

    def _halved(self, cuts: tuple[int, ...], rows: Indices) -> Node:
        if not cuts:
            return Node()
        orders, below, above, possible = self._sums(rows, self._gains.take(rows, axis=0))
        possible &= (self._searched == cuts[0])[:, None]
        if (node := self._chosen(orders, np.where(possible, below[..., 0] * above[..., 0], -np.inf))) is None:
            return self._halved(cuts[1:], rows)
        return replace(node, children=tuple(self._halved(cuts[1:], part) for part in self._parts(node, rows)))

    def paths(self, tree: Node, *, in_order: bool) -> list[Condition]:
        """Each leaf's condition. If they are tried `in_order`, one need not repeat what the earlier ones rule out."""

        def below(node: Node, rows: Indices, condition: Condition) -> Iterator[Condition]:
            if not node.children:
                yield condition
                return
            parts = self._parts(node, rows)
            first, second = sorted(
                (0, 1), key=lambda side: (node.children[side].size, self._weights[parts[side]].sum())
            )
            yield from below(node.children[first], parts[first], joined(condition, self._test(node, rows, first)))
            rest = condition if in_order else joined(condition, self._test(node, rows, second))
            yield from below(node.children[second], parts[second], rest)

        return list(below(tree, self._rows, ()))

    def _test(self, node: Node, rows: Indices, side: int) -> Test:
        weights = np.bincount(self._bins[node.cut, rows], self._weights[rows], self._width).astype(float)
        return self._cuts[node.cut].test(node.left != side, weights)

    def _improved(self, tree: Node, *, smooth: bool) -> Node:
        best, worth = tree, -np.inf
        for _ in range(_ROUNDS):
            tree = self._refined(self._pruned(self._grown(tree, smooth=smooth)), self._rows)
            tree = self._pruned(self._refined(tree, self._rows))
            if (found := self._worth(tree)) <= worth + self._price / 4:
                return best if found <= worth else tree
            best, worth, smooth = tree, found, not smooth
        return best

    def _worth(self, tree: Node) -> float:
        return float(self._earned(tree, self._rows).sum()) - self._price * tree.size

    def _parts(self, node: Node, rows: Indices) -> tuple[Indices, Indices]:
        left = self._goes_left(node, rows)
        return rows[left], rows[~left]

    def _goes_left(self, node: Node, rows: Indices) -> Flags:
        return node.left.take(self._bins[node.cut].take(rows))

    def _earned(self, node: Node, rows: Indices) -> Floats:
        if not node.children:
            return self._gains[:, node.action].take(rows)
        left, earned = self._goes_left(node, rows), np.empty(len(rows))
        for child, side in zip(node.children, (left, ~left), strict=True):
            earned[side] = self._earned(child, rows[side])
        return earned

    def _totals(self, rows: Indices) -> Floats:
        return np.ones(len(rows)) @ self._gains.take(rows, axis=0)

    def _grown(self, tree: Node, *, smooth: bool) -> Node:
        """A copy, with more leaves. The one that leaves most to be earned is split next, however little that gains."""
        waiting: list[tuple[float, int, Node, Indices]] = []
        turns = count()

        def entered(node: Node, rows: Indices) -> Node:
            node = replace(node)
            if node.children:
                node.children = tuple(map(entered, node.children, self._parts(node, rows)))
            elif (lost := self._totals(rows).max()) < -self._price:
                heapq.heappush(waiting, (lost, next(turns), node, rows))
            return node

        tree, size = entered(tree, self._rows), tree.size
        while waiting and size < _OVERGROWN * self._leaves:
            _, _, leaf, rows = heapq.heappop(waiting)
            if (split := self._split(rows, smooth=smooth)) is not None:
                vars(leaf).update(vars(entered(split, rows)))
                size += 1
        return tree

    def _split(self, rows: Indices, *, smooth: bool) -> Node | None:
        """By what its two leaves earn or, if `smooth`, by their purity, which also values a step on the way."""
        if not self._cuts:
            return None
        orders, below, above, possible = self._sums(rows, self._gains.take(rows, axis=0))
        purity = sum((side[..., 1:] ** 2).sum(axis=-1) / np.maximum(side[..., 0], 1e-300) for side in (below, above))
        scores = purity if smooth else below[..., 1:].max(axis=-1) + above[..., 1:].max(axis=-1) + 1e-3 * purity
        return self._chosen(orders, np.where(possible, scores, -np.inf))

    def _chosen(self, orders: Indices, scores: Floats) -> Node | None:
        order, place = np.unravel_index(np.argmax(scores >= scores.max() - 1e-12), scores.shape)
        left = np.zeros(self._width, bool)
        left[orders[order, : place + 1]] = True
        return Node(0, int(self._searched[order]), left, (Node(), Node())) if scores.max() > -np.inf else None

    def _sums(self, rows: Indices, amounts: Floats) -> tuple[Indices, Floats, Floats, Flags]:
        """Each order of bins; the stakes and amounts up to each bin, and after it; and whether both sides have rows."""
        cuts, width = len(self._cuts), self._width
        places = (self._bins.take(rows, axis=1) + width * np.arange(cuts)[:, None]).ravel()
        columns = (self._stakes.take(rows), *amounts.T)
        sums: Floats = np.stack([np.bincount(places, np.tile(each, cuts), cuts * width) for each in columns], axis=-1)
        sums, orders = sums.reshape(cuts, width, -1), self._orders.copy()
        if self._unordered:
            orders[self._unordered] = _along_main_direction(sums[self._unordered])
        sums = sums[self._searched[:, None], orders]
        below, filled = sums.cumsum(axis=1), (sums[..., 0] > 0).cumsum(axis=1)
        return orders, below, below[:, -1:] - below, (filled > 0) & (filled < filled[:, -1:])

    def _pruned(self, tree: Node) -> Node:
        def options(node: Node, rows: Indices) -> dict[int, tuple[float, Node]]:
            """The best subtree of each size, and its worth."""
            totals = self._totals(rows)
            found = {1: (float(totals.max()) - self._price, Node(int(totals.argmax())))}
            if node.children:
                firsts, seconds = map(options, node.children, self._parts(node, rows))
                for size, (worth, first) in firsts.items():
                    for more, (added, second) in seconds.items():
                        if size + more <= self._leaves and worth + added > found.get(size + more, (-np.inf,))[0]:
                            found[size + more] = worth + added, Node(0, node.cut, node.left, (first, second))
            return found

        return max(options(tree, self._rows).values(), key=lambda option: option[0])[1]

    def _refined(self, node: Node, rows: Indices) -> Node:
        if not node.children or not len(rows):
            return Node(int(self._totals(rows).argmax()))
        lead = self._earned(node.children[0], rows) - self._earned(node.children[1], rows)
        orders, below, above, possible = self._sums(rows, lead[:, None])
        most = lead[self._goes_left(node, rows)].sum() + 1e-9
        for sums, flipped in ((below, False), (above, True)):
            scores = np.where(possible, sums[..., 1], -np.inf)
            if scores.max() > most and (split := self._chosen(orders, scores)) is not None:
                node, most = Node(0, split.cut, split.left != flipped, node.children), scores.max()
        return replace(node, children=tuple(map(self._refined, node.children, self._parts(node, rows))))


def _useful(gains: Floats, most: int) -> Indices:
    """The actions that are best where most is at stake, and the one that is best overall."""
    worth = np.bincount(gains.argmax(axis=1), -gains.mean(axis=1), gains.shape[1])
    worth[gains.sum(axis=0).argmax()] = np.inf
    return np.sort(np.argsort(-worth, kind="stable")[:most])


def _along_main_direction(sums: Floats) -> Indices:
    """For each cut, its bins in the order of their means' first principal component."""
    stakes, amounts = np.maximum(sums[..., :1], 1e-300), sums[..., 1:]
    means = amounts / stakes - amounts.sum(axis=1, keepdims=True) / stakes.sum(axis=1, keepdims=True)
    directions = np.linalg.eigh(means.transpose(0, 2, 1) @ (stakes * means))[1][..., -1:]
    return np.argsort((means @ directions)[..., 0], axis=1, kind="stable")
