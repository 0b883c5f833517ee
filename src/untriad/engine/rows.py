"""Turning a matrix of features into rows that a kernel can trust."""

from typing import Any

import numpy as np

from untriad._base.arrays import Floats
from untriad._base.errors import InputError
from untriad.engine import sparse
from untriad.engine.binding import lazily

_FAULTS = ("", "has a broken row pointer (indptr)", "has a column index out of range", "is not finite")


def sparse_rows(name: str, matrix: Any, scratch: Floats) -> sparse.Rows:
    """A CSR matrix, checked in O(non-zeros). `scratch` is a vector of zeros as wide as the matrix."""
    if matrix.indptr.dtype.kind not in "iu" or matrix.indices.dtype.kind not in "iu":
        raise InputError(f"{name} is a damaged sparse matrix: its indices are not integers.")
    starts, indices = _unsigned(matrix.indptr), _unsigned(matrix.indices)
    values = np.require(matrix.data, float, ["C", "A"])
    if starts.shape != (matrix.shape[0] + 1,) or indices.shape != values.shape or values.ndim != 1:
        raise InputError(f"{name} is a damaged sparse matrix: its indptr, indices and data do not fit together.")
    rows = sparse.Rows(starts, indices, values, np.empty(matrix.shape[0]))
    fault, row = _check(rows, scratch)
    if fault:
        raise InputError(f"Row {row} of {name} {_FAULTS[fault]}.")
    return rows


def _unsigned(indices: np.ndarray) -> np.ndarray:
    """As uint32, in which anything negative or huge is still out of range."""
    if indices.dtype == np.int32:
        return np.require(indices, requirements=["C", "A"]).view(np.uint32)
    return np.minimum(indices.astype(np.int64, copy=False).view(np.uint64), 2**32 - 1).astype(np.uint32)


@lazily
def _check(rows: sparse.Rows, scratch: Floats) -> tuple[int, int]:
    """The first fault and its row. On the way it fills in each row's ‖x‖²."""
    for row in range(len(rows.squares)):
        first, end = np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])
        if not first <= end <= np.uint64(len(rows.values)):
            return 1, row
        square, previous, ordered = 0.0, -1, True
        for k in range(first, end):
            if rows.indices[k] >= len(scratch):
                return 2, row
            square += rows.values[k] * rows.values[k]
            ordered &= rows.indices[k] > previous
            previous = rows.indices[k]
        if not square < np.inf:
            return 3, row
        if not ordered:  # an index may be repeated
            square = 0.0
            for k in range(first, end):
                scratch[rows.indices[k]] += rows.values[k]
            for k in range(first, end):
                square += scratch[rows.indices[k]] ** 2
                scratch[rows.indices[k]] = 0.0
        rows.squares[row] = square
    return 0, 0
