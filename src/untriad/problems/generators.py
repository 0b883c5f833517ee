"""Seeded random problems of any size."""

import numpy as np
from scipy import sparse

from untriad.errors import InputError, whole
from untriad.problems.limits import check_size, within
from untriad.problems.problem import Problem
from untriad.problems.representation import Matrix
from untriad.problems.tables import Floats


def random_problem(
    states: int,
    actions: int,
    features: int | None = None,
    *,
    seed: int,
    discount: float | None = 0.9,
    successors: int | None = None,
    active: int | None = None,
) -> Problem:
    """A problem with normal rewards, a random policy, and a behavior that is half random and half uniform.

    Each pair leads to `successors` states, or to all. It has `features` normal features of mean squared length 1,
    of which `active` are not zero, or all. Without `features` the problem is tabular.
    """
    states, actions = whole("states", states), whole("actions", actions)
    check_size(states, actions)
    pairs = states * actions
    successors = states if successors is None else whole("successors", successors, high=states)
    within("entries in one table", pairs * successors)
    if features is not None:
        features = whole("features", features)
        active = None if active is None else whole("active", active, high=features)
        within("features", features)
        within("entries in one table", pairs * (active or features))
    elif active is not None:
        raise InputError("active counts the features that are not zero, so it needs features.")

    rng = np.random.default_rng(whole("seed", seed, low=0))
    transitions = _scattered(rng, rng.dirichlet(np.ones(successors), pairs), states)
    rewards = rng.normal(size=(states, actions))
    policy, habit = rng.dirichlet(np.ones(actions), (2, states))
    matrix: Matrix | None = None
    if features is not None:
        entries = rng.normal(scale=(active or features) ** -0.5, size=(pairs, active or features))
        matrix = entries if active is None else _scattered(rng, entries, features)
    return Problem(transitions, rewards, discount, matrix, (habit + 1 / actions) / 2, policy, name=f"random-{seed}")


def _scattered(rng: np.random.Generator, entries: Floats, width: int) -> sparse.csr_array:
    """Each row of `entries` spread over distinct random columns."""
    rows, count = entries.shape
    # Sorted draws, each moved up by its rank, are distinct; a random rotation then makes all columns equally likely.
    columns = np.sort(rng.integers(width - count + 1, size=entries.shape, dtype=np.int32), axis=1)
    columns += np.arange(count, dtype=np.int32)
    if count < width:
        columns = (columns + rng.integers(width, size=(rows, 1), dtype=np.int32)) % width
    bounds = np.arange(rows + 1, dtype=np.int32) * count
    return sparse.csr_array((entries.ravel(), columns.ravel(), bounds), shape=(rows, width))
