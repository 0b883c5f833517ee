"""A problem's features and initial weights, and the form that each algorithm needs them in.

Features are kept as a matrix with a row for each state or for each pair, or as None when they are tabular.
"""

from typing import Any

import numpy as np
from scipy import sparse

from untriad._base.arrays import Floats, Matrix
from untriad._base.memory import require
from untriad.features.actions import ActionLayout
from untriad.problems import tables
from untriad.problems.limits import within
from untriad.problems.tables import PAIR


def read_features(value: Any, states: int, actions: int) -> Matrix:
    table = tables.numbers("features", value)
    rows = table.shape[:-1]
    accepted = [(states,), (states * actions,)] + ([] if sparse.issparse(table) else [(states, actions)])
    if rows not in accepted or table.shape[-1] == 0:
        wanted = f"({states}, d) for states, or ({states}, {actions}, d) or ({states * actions}, d) for pairs"
        raise tables.wrong_shape("features", table.shape, wanted)
    width = table.shape[-1]
    within("features", width)
    rows = (states,) if rows == (states,) else (states, actions)
    require(16 * table.nnz if sparse.issparse(table) else 9 * table.size, "Copying the problem's features")
    if sparse.issparse(table):
        return tables.sparse_table("features", table, rows, "feature")
    shape = (*rows, width)
    return tables.dense_table("features", table.reshape(shape), shape, (*PAIR[: len(rows)], "feature")).reshape(
        -1, width
    )


def read_weights(value: Any, features: Matrix | None, states: int, actions: int) -> Floats:
    table = tables.numbers("initial_weights", value)
    rows, width = (states, states) if features is None else features.shape
    shapes = sorted({(width,), (width * actions if rows == states else width,)})
    if table.shape not in shapes:
        raise tables.wrong_shape("initial_weights", table.shape, " or ".join(map(str, shapes)) + ", to match features")
    return tables.dense_table("initial_weights", table, table.shape, ("feature",))


def identity(size: int) -> sparse.csr_array:
    return tables.narrowed(sparse.eye_array(size, format="csr"))


def blocks(features: Matrix, actions: int) -> sparse.csr_array:
    """State features for pairs, with a block of columns for each action."""
    matrix, width = tables.narrowed(sparse.csr_array(features)), features.shape[1]
    within("features", width * actions)
    within("entries in one table", matrix.nnz * actions)
    require(24 * matrix.nnz * actions, f"Repeating the features for each of {actions:,} actions")
    return ActionLayout(width, actions).pairs((matrix.data, matrix.indices, matrix.indptr))


def under(policy: Floats, by_pair: Any) -> Any:
    """Rows for pairs, dense or sparse, averaged under `policy` into rows for states."""
    pairs = np.flatnonzero(policy).astype(np.int32)
    shape = (len(policy), policy.size)
    return sparse.csr_array((policy.ravel()[pairs], (pairs // policy.shape[1], pairs)), shape=shape) @ by_pair
