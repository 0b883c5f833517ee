"""Seeded random problems of any size."""

import numpy as np
from scipy import sparse

from untriad._base.arrays import Floats, Matrix
from untriad._base.errors import InputError, whole
from untriad.problems.problem import Problem
from untriad.problems.validation import check_memory, check_size, within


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
    # What is drawn here is held while the problem makes its own copy.
    feature_bytes = 17 * (features or 0) if active is None else 28 * active
    check_memory(pairs, pairs * successors, pairs * (32 + 12 * successors + feature_bytes))

    rng = np.random.default_rng(whole("seed", seed, low=0))
    transitions = _scattered(rng, rng.dirichlet(np.ones(successors), pairs), states)
    rewards = rng.normal(size=(states, actions))
    policy, habit = rng.dirichlet(np.ones(actions), (2, states))
    matrix: Matrix | None = None
    if features is not None:
        entries = rng.normal(scale=(active or features) ** -0.5, size=(pairs, active or features))
        matrix = entries if active is None else _scattered(rng, entries, features)
    return Problem(transitions, rewards, discount, matrix, (habit + 1 / actions) / 2, policy, name=f"random-{seed}")


def hostile_problem(seed: int) -> Problem:
    """A small problem that invites divergence: heavy-tailed features, and a behavior far from the policy.

    Sizes, discount, the kinds and scales of features and rewards, `sampling` and terminal states vary with the seed.
    Every algorithm can run on it, as each state can be reached under any policy.
    """
    rng = np.random.default_rng([whole("seed", seed, low=0), 1])
    states, actions, width = int(rng.integers(3, 13)), int(rng.integers(2, 4)), int(rng.integers(1, 7))
    features = _heavy_features(rng, states, actions, min(width, states - 1))
    sizes = np.linalg.norm(features, axis=2)

    # Divergence needs steps from short feature vectors to long ones, which the behavior then seldom corrects.
    pull = rng.choice([0.0, 1.0, 2.0, 3.0])
    policy = _peaked(rng, sizes**pull)
    behavior = 0.94 * _peaked(rng, (1.05 - policy) ** 3) + 0.06 / actions
    lengths = (policy * sizes).sum(axis=1)
    transitions = 0.97 * _peaked(rng, np.broadcast_to(lengths ** (pull / 2), (states, actions, states))) + 0.03 / states

    noise = rng.normal(size=(states, actions))
    kinds = (noise, np.abs(noise), -rng.random(noise.shape), noise >= np.quantile(noise, 0.8), noise + 3, noise**3)
    rewards = kinds[rng.integers(len(kinds))] * 10 ** rng.uniform(-2, 2)
    discount = rng.choice([0.8, 0.9, 0.95, 0.99, 0.99])
    terminal = np.zeros(states, dtype=bool)
    if rng.random() < 0.2:
        terminal[lengths.argmin()] = True
        discount = rng.choice([discount, 1.0])
    sampling = None
    if rng.random() < 0.4:
        sampling = (0.9 * _peaked(rng, lengths**-pull) + 0.1 / states) * ~terminal
        sampling /= sampling.sum()
    return Problem(
        transitions, rewards, discount, features, behavior, policy, None, terminal, sampling, name=f"hostile-{seed}"
    )


def _heavy_features(rng: np.random.Generator, states: int, actions: int, width: int) -> Floats:
    features = rng.standard_t(3, (states, actions, width)) * rng.lognormal(0, 0.7, (states, actions, 1))
    if rng.random() < 0.5:
        features = np.abs(features)
    if rng.random() < 0.2:
        features = np.dstack([features, features @ rng.random(width)])
    return features * 10 ** rng.uniform(-2, 2)


def _peaked(rng: np.random.Generator, odds: Floats) -> Floats:
    """Distributions over the last axis with most of their mass on few entries, likelier those with high `odds`."""
    mass = odds * rng.lognormal(0, 2, odds.shape)
    return mass / mass.sum(axis=-1, keepdims=True)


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
