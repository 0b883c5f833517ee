"""The averages over transitions that decide what a linear algorithm does, as dense arrays."""

from dataclasses import dataclass, fields

import numpy as np
from scipy import sparse

from untriad._base.arrays import Floats, Matrix
from untriad.analysis.transitions import WeightedTransitions, compact, dense

MOST_DENSE = 512  # features; beyond this the analysis works from products with the transitions


@dataclass(frozen=True, eq=False)
class Moments:
    """Sums weighted by the shares D. So the moments of a log's chunks, with shares of the whole log, add up."""

    gram: Floats  # C = XᵀDX
    cross: Floats  # N = γXᵀDX̄'
    paid: Floats  # b = XᵀDr
    mean: Floats  # of x
    next_mean: Floats  # of x̄'
    mean_reward: float

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))


def moments(transitions: WeightedTransitions, policy: Floats | None = None, shares: Floats | None = None) -> Moments:
    """The moments under an m×A `policy` and the rows' `shares`; by default, those that the transitions hold."""
    policy = transitions.policy if policy is None else policy
    assert policy is not None
    if shares is None or shares is transitions.shares:
        parts = transitions.cached("moments", lambda: _without_policy(transitions, transitions.shares))
    else:
        parts = _without_policy(transitions, shares)
    gram, paid, mean, mean_reward, inflow, arrivals, leaving = parts
    following = transitions.averaged(policy)
    cross = dense(inflow @ following)
    if leaving is not None and transitions.restart is not None:
        cross = cross + np.outer(leaving, transitions.restart @ following)
    return Moments(gram, transitions.discount * cross, paid, mean, arrivals @ following, mean_reward)


def _without_policy(
    transitions: WeightedTransitions, shares: Floats
) -> tuple[Floats, Floats, Floats, float, Matrix, Floats, Floats | None]:
    """All that the policy does not change, so that control pays one product for each policy that it tries."""
    features, rewards = transitions.features, transitions.rewards
    weighted = shares[:, None] * features if isinstance(features, np.ndarray) else sparse.diags_array(shares) @ features
    successors = transitions.cached("successors", lambda: compact(transitions.successors))
    return (
        dense(weighted.T @ features),
        rewards @ weighted,
        shares @ features,
        float(shares @ rewards),
        weighted.T @ successors,
        transitions.arrivals(shares),
        None if transitions.restart is None else transitions.ending @ weighted,
    )
