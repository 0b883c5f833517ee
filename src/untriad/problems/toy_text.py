"""Problems from Gymnasium environments that publish their transitions as a table `P`."""

from typing import Any

import numpy as np
from scipy import sparse

from untriad._base.arrays import Floats
from untriad._base.errors import InputError
from untriad.problems import tables
from untriad.problems.graphs import reachable
from untriad.problems.limits import check_size
from untriad.problems.problem import Problem


def from_gymnasium(env: Any, discount: float | None = 0.99) -> Problem:
    """The tabular problem of an environment or its id, with a uniform `policy` and without its time limit.

    States keep their numbers. If an episode can both end in a state and pass through it, one terminal state is added.
    """
    if isinstance(env, str):
        with _make(env) as made:
            return from_gymnasium(made, discount)
    inner = getattr(env, "unwrapped", env)
    name = getattr(getattr(env, "spec", None), "id", type(inner).__name__)
    states, actions, outcomes = _read_table(inner, name)
    pairs, following = outcomes[:, [0, 2]].T.astype(np.int32)
    chances, rewards, ended = outcomes[:, 1], outcomes[:, 3], outcomes[:, 4] != 0

    terminal = np.isin(np.arange(states), following[ended])
    start = getattr(inner, "initial_state_distrib", None)
    if start is not None:
        start = tables.dense_table("initial_state_distrib", start, (states,), ("state",))
    going_on = sparse.csr_array((chances[~ended], (pairs[~ended] // actions, following[~ended])), (states, states))
    if (terminal & reachable(going_on, ~terminal if start is None else start > 0)).any() or terminal.all():
        following[ended] = states
        terminal = np.arange(states + 1) == states
        start = None if start is None else np.append(start, 0)
        states += 1

    # A next state may be listed more than once: its probabilities add up, and its rewards are averaged.
    transitions, payments = (
        sparse.csr_array((entries, (pairs, following)), (states * actions, states))
        for entries in (chances, chances * rewards)
    )
    payments.data /= transitions.data
    policy = np.full((states, actions), 1 / actions)
    return Problem(transitions, payments, discount, policy=policy, start=start, terminal=terminal, name=name)


def _make(name: str) -> Any:
    import gymnasium

    try:
        return gymnasium.make(name)
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        raise InputError(f"Cannot make the environment {name!r}: {error}") from error


def _read_table(env: Any, name: str) -> tuple[int, int, Floats]:
    """The sizes, and a row (pair, probability, next state, reward, terminated) for each possible outcome."""
    if not hasattr(env, "P"):
        raise InputError(f"{name} has no table P of transitions, as FrozenLake has, so it is not a finite problem.")
    try:
        states, actions = len(env.P), len(env.P[0])
        rows = [
            (state * actions + action, chance, following, reward, ended)
            for state, action in np.ndindex(states, actions)
            for chance, following, reward, ended in env.P[state][action]
            if chance != 0
        ]
        outcomes = np.array(rows, dtype=np.float64).reshape(-1, 5)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"P[state][action] of {name} must list (probability, next state, reward, terminated): {error!r}."
        ) from error
    check_size(states, actions)
    outside = ~np.isin(outcomes[:, 2], np.arange(states))
    if outside.any():
        raise InputError(f"P of {name} leads to state {outcomes[outside, 2][0]:g}, but has only {states} states.")
    return states, actions, outcomes
