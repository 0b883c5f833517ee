"""What every feature map shares."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from untriad._base.arrays import Floats, Matrix
from untriad._base.errors import InputError
from untriad.features.schema import Schema

MAX_FEATURES = 2**26
_ROWS_AT_ONCE = 8192


@dataclass(eq=False, repr=False)
class FeatureMap(ABC):
    """φ(s). A map's fields are all that it needs. Its constructor checks them, since they may come from a file."""

    kind: ClassVar[str]
    schema: Schema

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of features, p."""

    @abstractmethod
    def _transform(self, encoded: Floats) -> Matrix: ...

    def transform(self, encoded: Floats) -> Matrix:
        """The features of n encoded states: n×p, dense or CSR with sorted indices."""
        return self._transform(checked_states(self.schema, encoded))

    def with_constant(self, encoded: Floats) -> Matrix:
        """The features, and then a column of ones."""
        return beside_ones(self.transform(encoded))

    def apply(self, encoded: Floats, weights: Floats) -> Floats:
        """φ(s)ᵀweights, without holding every state's features at once."""
        result = np.empty((len(encoded), *weights.shape[1:]))
        for start in range(0, len(encoded), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            result[rows] = self.transform(encoded[rows]) @ weights
        return result

    def weights_of_one(self) -> tuple["FeatureMap", Floats]:
        """The weights that predict 1 in every state, after the map that they are for: this one, where it can."""
        return self, np.eye(1, self.size)[0]

    def arrays(self) -> dict[str, NDArray[Any]]:
        """What a model file keeps of the map."""
        return {name: getattr(self, name) for name in self.array_names()}

    @classmethod
    def array_names(cls) -> list[str]:
        return [field.name for field in fields(cls) if field.name not in ("schema", "function")]

    def __repr__(self) -> str:
        return f"<{self.kind} features: {self.size:,} from {len(self.schema.columns):,} columns>"


def checked_states(schema: Schema, encoded: Any) -> Floats:
    """Encoded states as compiled loops need them."""
    states = np.ascontiguousarray(encoded, dtype=np.float64)
    if states.ndim != 2 or states.shape[1] != len(schema.columns):
        raise InputError(f"Encoded states must have shape (n, {len(schema.columns)}), not {states.shape}.")
    if not np.isfinite(states).all():
        row, column = np.argwhere(~np.isfinite(states))[0]
        raise InputError(f"Column {schema.names[column]!r} of a state is {states[row, column]}, not a finite number.")
    for j, count in schema.categories.items():
        if len(states) and not -1 <= states[:, j].min() <= states[:, j].max() < count:
            raise InputError(f"Encoded column {schema.names[j]!r} must hold indices from -1 to {count - 1}.")
    return states


def checked(name: str, values: Any, shape: tuple[int | None, ...], dtype: type = np.float64) -> NDArray[Any]:
    """`values` as a contiguous array of finite numbers. None in `shape` allows any length."""
    array = np.asarray(values)
    if array.ndim != len(shape) or any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True)):
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        raise InputError(f"The array {name!r} must have shape ({wanted}), not {array.shape}.")
    if not np.can_cast(array.dtype, dtype):
        raise InputError(f"The array {name!r} must hold {np.dtype(dtype)}, not {array.dtype}.")
    if not np.isfinite(array).all():
        raise InputError(f"The array {name!r} must hold finite numbers only.")
    return np.ascontiguousarray(array, dtype=dtype)


def beside_ones(features: Matrix) -> Matrix:
    ones = np.ones((features.shape[0], 1))
    if isinstance(features, np.ndarray):
        return np.hstack([features, ones])
    return sparse.csr_array(sparse.hstack([features, sparse.csr_array(ones)], format="csr"))


def one_hot(indices: NDArray[Any], shares: Floats) -> sparse.csr_array:
    """A row for each index. Index -1 gets `shares`, so that a linear function gives it the average of the others."""
    count, rows = len(shares), len(indices)
    if (indices >= 0).all():
        pointers = np.arange(rows + 1, dtype=np.int32)
        return sparse.csr_array((np.ones(rows), indices.astype(np.int32), pointers), shape=(rows, count))
    choices = sparse.vstack([sparse.eye_array(count, format="csr"), sparse.csr_array(shares[None])], format="csr")
    return choices[indices.astype(np.intp)]
