"""Checking a problem's transitions, rewards, terminal states, features and initial weights.

Features are kept as a matrix with a row for each state or for each pair, or as None when they are tabular.
"""

from typing import Any

import numpy as np
from scipy import sparse

from untriad._base.arrays import Flags, Floats, Matrix
from untriad._base.errors import InputError
from untriad._base.memory import require
from untriad.features.actions import ActionLayout
from untriad.problems import validation
from untriad.problems.validation import PAIR, check_memory, check_size, within


def read_size(transitions: Any) -> tuple[int, int]:
    """The numbers of states and of actions."""
    shape = transitions.shape
    if sparse.issparse(transitions):
        if len(shape) != 2 or 0 in shape or shape[0] % shape[1]:
            raise validation.wrong_shape("transitions", shape, "(states·actions, states) when it is sparse")
    elif len(shape) != 3 or 0 in shape or shape[0] != shape[2]:
        raise validation.wrong_shape("transitions", shape, "(states, actions, states)")
    states, actions = shape[-1], shape[1] if len(shape) == 3 else shape[0] // shape[1]
    check_size(states, actions)
    stored = transitions.nnz if sparse.issparse(transitions) else np.count_nonzero(transitions)
    check_memory(states * actions, int(stored))
    return states, actions


def read_terminal(value: Any, states: int) -> Flags:
    if value is None:
        return np.zeros(states, dtype=bool)
    table = validation.dense_table("terminal", value, (states,), PAIR[:1])
    other = (table != 0) & (table != 1)
    if other.any():
        raise InputError(f"terminal must be true or false, but is {table[other][0]:g} at state {other.argmax()}.")
    if table.all():
        raise InputError("Every state is terminal, so no step can be taken.")
    return table == 1


def read_transitions(table: Any, terminal: Flags, actions: int) -> sparse.csr_array:
    pairs = (len(terminal), actions)
    matrix = validation.sparse_table("transitions", table, pairs, "next state")
    if terminal.any():
        ended = np.repeat(terminal, actions)
        matrix.data[validation.per_entry(matrix, ended)] = 0
        rows = np.flatnonzero(ended).astype(np.int32)
        loops = sparse.csr_array((np.ones(len(rows)), (rows, rows // actions)), shape=matrix.shape)
        matrix = validation.narrowed(matrix + loops)
    validation.normalise("transitions", matrix, pairs)
    return matrix


def read_rewards(value: Any, transitions: sparse.csr_array, terminal: Flags) -> tuple[Floats, Floats]:
    """The expected reward of each pair, and the reward of each stored transition."""
    states = len(terminal)
    pairs = (states, transitions.shape[0] // states)
    table = validation.numbers("rewards", value)
    if table.shape == pairs:
        expected = validation.dense_table("rewards", table, pairs, PAIR)
        expected[terminal] = 0
        return expected, validation.per_entry(transitions, expected)
    if table.shape != (transitions.shape if sparse.issparse(table) else (*pairs, states)):
        raise validation.wrong_shape("rewards", table.shape, f"{pairs} or {(*pairs, states)}, to match transitions")
    if sparse.issparse(table):
        table = validation.sparse_table("rewards", table, pairs, "next state")
    else:
        validation.finite("rewards", table, (*PAIR, "next state"))
        table = table.reshape(transitions.shape)
    rows = validation.per_entry(transitions, np.arange(transitions.shape[0], dtype=np.int32))
    outcomes = table[rows, transitions.indices].astype(np.float64, copy=False)
    outcomes[np.repeat(terminal, pairs[1])[rows]] = 0
    return np.add.reduceat(outcomes * transitions.data, transitions.indptr[:-1]).reshape(pairs), outcomes


def read_features(value: Any, states: int, actions: int) -> Matrix:
    table = validation.numbers("features", value)
    rows = table.shape[:-1]
    accepted = [(states,), (states * actions,)] + ([] if sparse.issparse(table) else [(states, actions)])
    if rows not in accepted or table.shape[-1] == 0:
        wanted = f"({states}, d) for states, or ({states}, {actions}, d) or ({states * actions}, d) for pairs"
        raise validation.wrong_shape("features", table.shape, wanted)
    width = table.shape[-1]
    within("features", width)
    rows = (states,) if rows == (states,) else (states, actions)
    require(16 * table.nnz if sparse.issparse(table) else 9 * table.size, "Copying the problem's features")
    if sparse.issparse(table):
        return validation.sparse_table("features", table, rows, "feature")
    shape = (*rows, width)
    return validation.dense_table("features", table.reshape(shape), shape, (*PAIR[: len(rows)], "feature")).reshape(
        -1, width
    )


def read_weights(value: Any, features: Matrix | None, states: int, actions: int) -> Floats:
    table = validation.numbers("initial_weights", value)
    rows, width = (states, states) if features is None else features.shape
    shapes = sorted({(width,), (width * actions if rows == states else width,)})
    if table.shape not in shapes:
        wanted = " or ".join(map(str, shapes)) + ", to match features"
        raise validation.wrong_shape("initial_weights", table.shape, wanted)
    return validation.dense_table("initial_weights", table, table.shape, ("feature",))


def blocks(features: Matrix, actions: int) -> sparse.csr_array:
    """State features for pairs, with a block of columns for each action."""
    matrix, width = validation.narrowed(sparse.csr_array(features)), features.shape[1]
    within("features", width * actions)
    within("entries in one table", matrix.nnz * actions)
    require(24 * matrix.nnz * actions, f"Repeating the features for each of {actions:,} actions")
    return ActionLayout(width, actions).pairs((matrix.data, matrix.indices, matrix.indptr))
