"""Checking a problem's transitions, rewards and terminal states."""

from typing import Any

import numpy as np
from scipy import sparse

from untriad._base.arrays import Flags, Floats
from untriad._base.errors import InputError
from untriad.problems import tables
from untriad.problems.limits import check_memory, check_size
from untriad.problems.tables import PAIR


def read_size(transitions: Any) -> tuple[int, int]:
    """The numbers of states and of actions."""
    shape = transitions.shape
    if sparse.issparse(transitions):
        if len(shape) != 2 or 0 in shape or shape[0] % shape[1]:
            raise tables.wrong_shape("transitions", shape, "(states·actions, states) when it is sparse")
    elif len(shape) != 3 or 0 in shape or shape[0] != shape[2]:
        raise tables.wrong_shape("transitions", shape, "(states, actions, states)")
    states, actions = shape[-1], shape[1] if len(shape) == 3 else shape[0] // shape[1]
    check_size(states, actions)
    stored = transitions.nnz if sparse.issparse(transitions) else np.count_nonzero(transitions)
    check_memory(states * actions, int(stored))
    return states, actions


def read_terminal(value: Any, states: int) -> Flags:
    if value is None:
        return np.zeros(states, dtype=bool)
    table = tables.dense_table("terminal", value, (states,), PAIR[:1])
    other = (table != 0) & (table != 1)
    if other.any():
        raise InputError(f"terminal must be true or false, but is {table[other][0]:g} at state {other.argmax()}.")
    if table.all():
        raise InputError("Every state is terminal, so no step can be taken.")
    return table == 1


def read_transitions(table: Any, terminal: Flags, actions: int) -> sparse.csr_array:
    pairs = (len(terminal), actions)
    matrix = tables.sparse_table("transitions", table, pairs, "next state")
    if terminal.any():
        ended = np.repeat(terminal, actions)
        matrix.data[tables.per_entry(matrix, ended)] = 0
        rows = np.flatnonzero(ended).astype(np.int32)
        loops = sparse.csr_array((np.ones(len(rows)), (rows, rows // actions)), shape=matrix.shape)
        matrix = tables.narrowed(matrix + loops)
    tables.normalise("transitions", matrix, pairs)
    return matrix


def read_rewards(value: Any, transitions: sparse.csr_array, terminal: Flags) -> tuple[Floats, Floats]:
    """The expected reward of each pair, and the reward of each stored transition."""
    states = len(terminal)
    pairs = (states, transitions.shape[0] // states)
    table = tables.numbers("rewards", value)
    if table.shape == pairs:
        expected = tables.dense_table("rewards", table, pairs, PAIR)
        expected[terminal] = 0
        return expected, tables.per_entry(transitions, expected)
    if table.shape != (transitions.shape if sparse.issparse(table) else (*pairs, states)):
        raise tables.wrong_shape("rewards", table.shape, f"{pairs} or {(*pairs, states)}, to match transitions")
    if sparse.issparse(table):
        table = tables.sparse_table("rewards", table, pairs, "next state")
    else:
        tables.finite("rewards", table, (*PAIR, "next state"))
        table = table.reshape(transitions.shape)
    rows = tables.per_entry(transitions, np.arange(transitions.shape[0], dtype=np.int32))
    outcomes = table[rows, transitions.indices].astype(np.float64, copy=False)
    outcomes[np.repeat(terminal, pairs[1])[rows]] = 0
    return np.add.reduceat(outcomes * transitions.data, transitions.indptr[:-1]).reshape(pairs), outcomes
