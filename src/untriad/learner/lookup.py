"""Target values of a few sparse rows, read in place from the sparse store."""

import numpy as np
from numpy.typing import NDArray

from untriad.engine.state import Floats


def target_values(
    vectors: Floats, size: int, b: float, c: float, indices: NDArray[np.int32], values: Floats, out: Floats
) -> bool:
    """θ = b·V + c·U, with U[j] and V[j] side by side. False if the shapes differ or an index is out of range."""
    if indices.shape != values.shape:
        return False
    for row in range(len(indices)):
        u = v = 0.0
        for k in range(indices.shape[1]):
            j = indices[row, k]
            if not 0 <= j < size:
                return False
            u += values[row, k] * vectors[0, 2 * j]
            v += values[row, k] * vectors[0, 2 * j + 1]
        out[row] = b * v + c * u
    return True
