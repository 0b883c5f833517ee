"""The names of array types, and choices as arrays."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.integer[Any]]

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    Matrix: TypeAlias = Floats | csr_array
else:  # SciPy is slow to load, and a dense learner never needs it
    Matrix = Any


def one_hot(choice: Indices, actions: int) -> Floats:
    return (choice[:, None] == np.arange(actions)).astype(np.float64)
