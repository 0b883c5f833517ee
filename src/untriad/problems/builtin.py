"""The classic problems of off-policy learning. States and actions count from 0."""

from collections.abc import Callable, Mapping
from functools import partial
from math import comb
from types import MappingProxyType

import numpy as np

from untriad._base.arrays import Floats
from untriad._base.errors import number
from untriad.problems.problem import Problem


def baird_prediction() -> Problem:
    """Baird's star. Action 0 (dashed) goes to one of the six outer states, and action 1 (solid) to the seventh."""
    transitions = np.zeros((7, 2, 7))
    transitions[:, 0, :6] = 1 / 6
    transitions[:, 1, 6] = 1
    return Problem(
        transitions,
        np.zeros((7, 2)),
        discount=0.99,
        features=np.column_stack([np.diag([2] * 6 + [1]), [1] * 6 + [2]]),
        behavior=[[6 / 7, 1 / 7]] * 7,
        policy=[[0, 1]] * 7,
        initial_weights=[1] * 6 + [10, 1],
        name="baird-prediction",
    )


def baird_control() -> Problem:
    """Baird's star for action values: solid keeps the state features, and dashed gets one for each state."""
    star = baird_prediction()
    features = np.zeros((7, 2, 15))
    features[:, 0, 8:] = np.eye(7)
    features[:, 1, :8] = star.features
    return star.replace(features=features, initial_weights=[1] * 6 + [10] + [1] * 8, name="baird-control")


def w_to_2w() -> Problem:
    """Tsitsiklis and Van Roy's two states, on which a target network alone does not help."""
    return Problem(
        [[[0, 1]], [[0, 1]]],
        np.zeros((2, 1)),
        discount=0.99,
        features=[[1], [2]],
        policy=np.ones((2, 1)),
        sampling=[0.5, 0.5],
        initial_weights=[1],
        name="w-to-2w",
    )


def w_to_2w_control() -> Problem:
    """Chen, Clarke and Maguluri's version for Q-learning. Action i leads to state i; `policy` is the optimal one."""
    rewards = np.array([[1, 2], [2, 4]])
    return Problem(
        [np.eye(2)] * 2, rewards, 0.99, features=rewards[:, :, None], policy=[[0, 1]] * 2, name="w-to-2w-control"
    )


def differential_divergence() -> Problem:
    """Two states on which semi-gradient differential TD diverges at every step size."""
    return w_to_2w().replace(
        discount=None, features=[[1], [8]], sampling=[6 / 7, 1 / 7], name="differential-divergence"
    )


def kolter(p: float = 0.5) -> Problem:
    """Kolter's two states, the first sampled with probability `p`. TD's solution has a pole near p = 0.684."""
    p = number("p", p, high=1)
    values = np.array([[1], [1.05]])
    return Problem(
        np.full((2, 1, 2), 0.5),
        values - 0.99 * values.mean(),
        discount=0.99,
        features=[[1], [1.06]],
        policy=np.ones((2, 1)),
        sampling=[p, 1 - p],
        name="kolter",
    )


def access_control() -> Problem:
    """Sutton and Barto's queue (example 10.2). The state is 4·(free servers) + the rank of the customer's priority.

    Action 0 rejects and action 1 accepts, which `policy` always does. With no free server, both reject.
    """
    servers, release, priorities = 10, 0.06, (1, 2, 4, 8)
    transitions = np.zeros((servers + 1, 4, 2, servers + 1, 4))
    rewards = np.zeros((servers + 1, 4, 2))
    rewards[1:, :, 1] = priorities
    for free, accept in np.ndindex(servers + 1, 2):
        left = max(free - accept, 0)
        busy = servers - left
        for freed in range(busy + 1):
            chance = comb(busy, freed) * release**freed * (1 - release) ** (busy - freed)
            transitions[free, :, accept, left + freed] = chance / 4
    return Problem(transitions.reshape(44, 2, 44), rewards.reshape(44, 2), policy=[[0, 1]] * 44, name="access-control")


def boyan() -> Problem:
    """Boyan's chain from state 12 down to 0, with hat features that peak at 12, 8, 4 and 0."""
    states = np.arange(13)
    transitions = (np.eye(13, k=-1) + np.eye(13, k=-2)) / 2
    transitions[1, 0] = 1
    return Problem(
        transitions[:, None],
        np.where(states == 1, -2, -3)[:, None],
        discount=1,
        features=np.maximum(0, 1 - np.abs(states[:, None] - [12, 8, 4, 0]) / 4),
        policy=np.ones((13, 1)),
        start=states == 12,
        terminal=states == 0,
        name="boyan",
    )


def _random_walk(name: str, features: Floats) -> Problem:
    """States 0 to 4 in a row; action 0 goes left and 1 right. Leaving at either end enters terminal state 5."""
    states = np.arange(6)
    rewards = np.zeros((6, 2))
    rewards[0, 0], rewards[4, 1] = -1, 1
    return Problem(
        np.eye(6)[np.add.outer(states, [-1, 1]) % 6],
        rewards,
        discount=1,
        features=np.pad(features / np.linalg.norm(features, axis=1, keepdims=True), [(0, 1), (0, 0)]),
        policy=[[0.4, 0.6]] * 6,
        start=states == 2,
        terminal=states == 5,
        name=name,
    )


_WALKS = {
    "random-walk-tabular": np.eye(5),
    "random-walk-inverted": 1 - np.eye(5),
    "random-walk-dependent": np.tri(5, 3) - np.tri(5, 3, k=-3),
}

BUILT_IN: Mapping[str, Callable[..., Problem]] = MappingProxyType(
    {
        "baird-prediction": baird_prediction,
        "baird-control": baird_control,
        "w-to-2w": w_to_2w,
        "w-to-2w-control": w_to_2w_control,
        "differential-divergence": differential_divergence,
        "kolter": kolter,
        "access-control": access_control,
        "boyan": boyan,
        **{name: partial(_random_walk, name, features) for name, features in _WALKS.items()},
    }
)
