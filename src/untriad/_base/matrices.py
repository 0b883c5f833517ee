"""The one way in for a user's sparse matrix. SciPy's conversions write out of bounds if its structure is damaged."""

import copy
from typing import Any

from scipy.sparse import coo_array, csr_array, dia_array

from untriad._base.errors import InputError


def checked_csr(name: str, matrix: Any) -> csr_array:
    """A float64 CSR copy of a matrix in any format, with a row for each place along all axes but the last."""
    try:
        matrix = _convertible(matrix)
        if matrix.format == "csr" and matrix.ndim == 2:
            return csr_array(matrix, dtype=float, copy=True)
        loose = matrix.tocoo()
        checked = coo_array((loose.data.astype(float), loose.coords), shape=loose.shape)
        return csr_array(checked.reshape(-1, loose.shape[-1]))
    except (ValueError, OverflowError, IndexError) as error:
        raise InputError(f"{name} is a damaged sparse matrix, or has an index out of range: {error}.") from None


def _convertible(matrix: Any) -> Any:
    compressed = hasattr(matrix, "indptr")
    arrays = (matrix.indptr, matrix.indices) if compressed else getattr(matrix, "coords", ())
    if any(array.dtype.kind not in "iu" for array in arrays):
        raise ValueError("its indices are not integers")
    if compressed:
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():  # SciPy skips this check if the last is not positive
            raise ValueError("indptr must not fall")
        matrix = copy.copy(matrix)  # the check replaces its arrays
        matrix.check_format(full_check=True)
    elif matrix.format == "lil":
        lengths = list(map(len, matrix.rows))
        if len(lengths) != matrix.shape[0] or lengths != list(map(len, matrix.data)):
            raise ValueError("its rows and data do not fit together")
    elif matrix.format == "dia":
        return dia_array((matrix.data, matrix.offsets), shape=matrix.shape)
    return matrix
