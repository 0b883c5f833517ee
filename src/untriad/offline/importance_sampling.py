"""Weighted importance sampling for each decision. It needs no features, so it checks the estimates that do."""

import math

import numpy as np

from untriad._base.arrays import Flags, Floats
from untriad.offline.result import Measured
from untriad.offline.task import Task

_FEWEST = 50  # effective episodes, with which a step's weighted mean is near enough to normal
_UNSEEN = 0.01  # the share of the discounted return that may lie past the last such step


def importance_sampling(
    task: Task, first: Flags, terminated: Flags, ratios: Floats, rewards: Floats
) -> Measured | None:
    """From whole episodes in order, with each action's probability under the policy over that under the logger.

    None unless it is informative: the weights soon fall on a few episodes, and the log may stop before they end.
    """
    if task.average or np.count_nonzero(first) < _FEWEST:
        return None
    rows = np.flatnonzero(first)  # the present row of each episode that goes on
    episodes, follows = np.arange(len(rows)), np.append(~first[1:], False)
    weights, moves, counted = np.ones(len(rows)), np.zeros(len(rows)), np.ones(len(rows), bool)
    value, fading, unseen, step = 0.0, 1.0, 1.0, 0
    while len(rows) and unseen > _UNSEEN / 100:
        weights[episodes] *= ratios[rows]
        total = weights @ counted
        if not total**2 > _FEWEST * (weights**2 @ counted):
            break
        # An episode that has ended keeps its weight and earns nothing. One that was cut off no longer counts.
        shares, earned = weights * counted / total, np.zeros(len(weights))
        earned[episodes] = rewards[rows]
        mean = float(shares @ earned)
        value, moves = value + fading * mean, moves + fading * shares * (earned - mean)
        step += 1
        fading *= task.discount * (step != task.horizon)
        unseen = fading * float(shares[episodes] @ ~terminated[rows])
        counted[episodes] = terminated[rows] | follows[rows]
        rows, episodes = rows[follows[rows]] + 1, episodes[follows[rows]]
    if unseen > _UNSEEN:
        return None
    half = 2 * math.sqrt(moves @ moves) + unseen * (abs(value) + task.spread)
    return Measured(float(value), (float(value - half), float(value + half)))
