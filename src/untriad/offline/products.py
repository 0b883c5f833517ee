"""Products with a log's rows: their sums, the matrix N of a policy, and the rows x̄(s) = Σₐ share(s, a)·φ(s) ⊗ eₐ.

The last are never formed. A product costs m·p·A, or m·p with one action in each state or the same shares in all.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from untriad._base.arrays import Floats, Matrix
from untriad.offline.dataset import States
from untriad.solvers.transitions import dense

_CACHED = 2**15  # entries in a block of rows that is still in the processor's cache when it is multiplied
_LEAST_ROWS = 512
_MANY = 8  # actions, below which a matrix product is as quick as picking one of them


def blocks(count: int, features: Matrix) -> list[slice]:
    """How to take `count` of these rows, a few at a time."""
    step = max(_CACHED // features.shape[1], _LEAST_ROWS) if isinstance(features, np.ndarray) else max(count, 1)
    return [slice(start, start + step) for start in range(0, max(count, 1), step)]


def rows_of(features: Matrix, rows: np.ndarray) -> Matrix:
    return features.take(rows, axis=0) if isinstance(features, np.ndarray) else features[rows]


def products(features: Matrix, left: np.ndarray, right: np.ndarray, weights: Floats) -> Matrix:
    """Σ weight·φ[left]·φ[right]ᵀ."""
    even = len(weights) > 0 and (weights == weights[0]).all()

    def of(block: slice) -> Matrix:
        first = rows_of(features, left[block])
        second = first if right is left else rows_of(features, right[block])
        return first.T @ (second if even else second * weights[block, None])

    first, *others = blocks(len(left), features)
    return sum(map(of, others), of(first)) * (weights[0] if even else 1.0)


class CrossMoments:
    """Σx·x̄'ᵀ, and the starts' Σx̄. Both are linear in the policy, so a new one costs only the rows that it changes."""

    def __init__(self, size: int, actions: int) -> None:
        self.cross, self.starts = np.zeros((size, actions, size, actions)), np.zeros((size, actions))

    def add(self, states: States, successors: sparse.coo_array, policy: Floats, before: Floats | None = None) -> None:
        """Count these steps under `policy`, in place of the policy that they were counted under `before`."""
        features, actions = states.features, policy.shape[1]
        features = dense(features) if math.prod(features.shape) <= _CACHED else features
        pairs, to, counts = successors.row, successors.col, successors.data
        if before is not None:
            changed = np.flatnonzero((policy != before).any(axis=1).take(to))
            pairs, to, counts, policy = pairs[changed], to[changed], counts[changed], policy - before
        begun = states.begun
        self.starts += rows_of(features, begun).T @ (states.starts[begun, None] * policy[begun])
        if not len(to):
            return
        at = pairs // actions
        taken, chances = pairs - at * actions, np.array([column.take(to) for column in policy.T])
        blind = (chances == chances[:, :1]).all()  # to the state, so that one product serves every next action
        for action in np.flatnonzero(np.bincount(taken)):
            mine = np.flatnonzero(taken == action)
            here, there, times = at[mine], to[mine], counts[mine]
            if blind:
                self.cross[:, action] += dense(products(features, here, there, times))[:, :, None] * chances[:, 0]
                continue
            for following, each in enumerate(chances.take(mine, axis=1)):
                if len(rows := np.flatnonzero(each != 0)):
                    more = products(features, here[rows], there[rows], times[rows] * each[rows])
                    self.cross[:, action, :, following] += dense(more)


class Mixed(NamedTuple):
    values: Callable[[Floats], Floats]  # x̄ᵀw in each state
    sums: Callable[[Floats], Floats]  # Σ amount·x̄ over the states


def mixed(states: States, shares: Floats) -> Mixed:
    features, first = states.features, shares[0]
    if (shares[-1] == first).all() and (shares == first).all():
        return Mixed(
            lambda weights: features @ (weights @ first), lambda each: np.outer(states.transposed @ each, first)
        )
    return single(states, shares) or Mixed(
        lambda weights: np.einsum("sa,sa->s", features @ weights, shares),
        lambda each: states.transposed @ (each[:, None] * shares),
    )


def single(states: States, shares: Floats) -> Mixed | None:
    """None unless each state has at most one of many actions."""
    features, (count, actions) = states.features, shares.shape
    if actions < _MANY or not isinstance(features, np.ndarray):
        return None
    chosen, starts = (shares != 0).argmax(axis=1), np.arange(count + 1)
    scales = shares[starts[:-1], chosen]
    if np.count_nonzero(scales) != np.count_nonzero(shares):
        return None
    rows = sparse.bsr_array((features[:, None], chosen, starts), shape=(count, actions * features.shape[1]))
    return Mixed(
        lambda weights: scales * (rows @ weights.T.ravel()),
        lambda each: (sparse.csc_array((scales * each, chosen, starts), shape=(actions, count)) @ features).T,
    )
