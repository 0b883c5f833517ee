"""Products with the rows x̄(s) = Σₐ share(s, a)·φ(s) ⊗ eₐ, without forming them.

In general one costs m·p·A. With one action in each state, or the same shares in all, it costs m·p.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from untriad._base.arrays import Floats
from untriad.offline.pieces import Points

_MANY = 8  # actions, below which a matrix product is as quick as picking one of them


class Mixed(NamedTuple):
    values: Callable[[Floats], Floats]  # x̄ᵀw in each state
    sums: Callable[[Floats], Floats]  # Σ amount·x̄ over the states


def mixed(points: Points, shares: Floats) -> Mixed:
    features, first = points.features, shares[0]
    if (shares[-1] == first).all() and (shares == first).all():
        return Mixed(lambda weights: features @ (weights @ first), lambda each: np.outer(points.turned @ each, first))
    return single(points, shares) or Mixed(
        lambda weights: np.einsum("sa,sa->s", features @ weights, shares),
        lambda each: points.turned @ (each[:, None] * shares),
    )


def single(points: Points, shares: Floats) -> Mixed | None:
    """None unless each state has at most one of many actions."""
    features, (count, actions) = points.features, shares.shape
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
