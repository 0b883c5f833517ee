"""Target values of one sparse row, read in place from the sparse store."""

import numpy as np
from numpy.typing import NDArray

from untriad._base.arrays import Floats


def target_values(
    vectors: Floats, size: int, b: float, c: float, indices: NDArray[np.int32], values: Floats, out: Floats
) -> bool:
    """θ = b·V + c·U, with U[j] and V[j] side by side. False if the lengths differ or an index is out of range."""
    count, rows = len(out), size // len(out)
    if len(indices) != len(values):
        return False
    for j in indices:
        if not 0 <= j < rows:
            return False
    for action in range(count):
        u = v = 0.0
        for k in range(len(indices)):
            place = np.uint64(2 * (np.int64(indices[k]) * count + action))
            u += values[k] * vectors[0, place]
            v += values[k] * vectors[0, place + np.uint64(1)]
        out[action] = b * v + c * u
    return True
