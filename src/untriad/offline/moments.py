"""Sums of products of feature rows, and the matrix N that they make for a policy."""

import math

import numpy as np
from scipy import sparse

from untriad._base.arrays import Floats, Matrix
from untriad.analysis.transitions import dense
from untriad.offline.pieces import Points

_CACHED = 2**15  # entries in a block of rows that is still in the processor's cache when it is multiplied
_LEAST_ROWS = 512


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


class Moments:
    """Σx·x̄'ᵀ, and the starts' Σx̄. Both are linear in the policy, so a new one costs only the rows that it changes."""

    def __init__(self, size: int, actions: int) -> None:
        self.cross, self.starts = np.zeros((size, actions, size, actions)), np.zeros((size, actions))

    def add(self, points: Points, successors: sparse.coo_array, policy: Floats, before: Floats | None = None) -> None:
        """Count these steps under `policy`, in place of the policy that they were counted under `before`."""
        features, actions = points.features, policy.shape[1]
        features = dense(features) if math.prod(features.shape) <= _CACHED else features
        pairs, to, counts = successors.row, successors.col, successors.data
        if before is not None:
            changed = np.flatnonzero((policy != before).any(axis=1).take(to))
            pairs, to, counts, policy = pairs[changed], to[changed], counts[changed], policy - before
        begun = points.begun
        self.starts += rows_of(features, begun).T @ (points.starts[begun, None] * policy[begun])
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
