"""The user's own function, or scikit-learn transformer, as a feature map."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from untriad._base.arrays import Floats, Matrix
from untriad._base.errors import InputError, optional, whole
from untriad._base.matrices import checked_csr
from untriad.features.maps import MAX_FEATURES, FeatureMap, beside_ones, checked, stored_states
from untriad.features.schema import Schema

_PROBES = 8


@dataclass(eq=False, repr=False)
class Custom(FeatureMap):
    """Code is never saved. `probes` are a few states, and `marks` sums of their features, by which it is recognised.

    If `constant` is true, a feature that is always 1 follows the function's own.
    """

    kind: ClassVar[str] = "custom"
    function: Any
    probes: Floats
    marks: Floats
    constant: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(1, bool))

    def __post_init__(self) -> None:
        self.probes = stored_states("probes", self.schema, self.probes)
        self.marks = checked("marks", self.marks, (2, whole("The number of probes", len(self.probes), 1, 2 * _PROBES)))
        self.constant = checked("constant", self.constant, (1,), np.bool_)
        features = _call(self.function, self.schema, self.probes)
        self._size = whole("The number of features", features.shape[1], 1, MAX_FEATURES)
        if (np.abs(_marks(features) - self.marks) > 1e-5 * self.marks[1]).any():
            raise InputError("The features given are not those that the weights were fitted to: their values differ.")

    @staticmethod
    def fit(schema: Schema, sample: Floats, function: Any) -> "Custom":
        """A transformer that is not fitted yet is fitted in place, so that the user holds what a saved model needs."""
        if _unfitted(function):
            by_name = any(key.endswith("transformers") for key in function.get_params())  # a ColumnTransformer
            function.fit(_frame(schema, sample) if by_name else _values(schema, sample))
        # A function of one state would pass for a function of many if there were as many rows as columns.
        count = _PROBES + (len(schema.columns) == _PROBES)
        probes = sample[np.linspace(0, len(sample) - 1, count).astype(int)]
        return Custom(schema, function, probes, _marks(_call(function, schema, probes)))

    @property
    def size(self) -> int:
        return self._size + int(self.constant[0])

    def weights_of_one(self) -> tuple[FeatureMap, Floats]:
        return replace(self, constant=np.ones(1, bool)), np.eye(1, self._size + 1, self._size)[0]

    def _transform(self, encoded: Floats) -> Matrix:
        features = _call(self.function, self.schema, encoded if len(encoded) else self.probes)
        if features.shape[1] != self._size:
            raise InputError(f"The feature function gave {self._size} features at first, and now {features.shape[1]}.")
        features = beside_ones(features) if self.constant[0] else features
        return features if len(encoded) else features[:0]


def _unfitted(function: Any) -> bool:
    if isinstance(function, type):
        raise InputError(f"features must be an instance, such as {function.__name__}(), not a class.")
    if not hasattr(function, "get_params"):
        return False
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(function)
    except NotFittedError:
        return True
    return False


def _values(schema: Schema, encoded: Floats) -> Any:
    """A copy, since the function may write to it."""
    columns = list(schema.decode(encoded).values())
    return np.column_stack(columns) if columns else encoded


def _frame(schema: Schema, encoded: Floats) -> Any:
    return optional("pandas", "pandas").DataFrame(schema.decode(encoded))


def _call(function: Any, schema: Schema, encoded: Floats) -> Matrix:
    if not callable(call := getattr(function, "transform", function)):
        raise InputError(f"features must be a name, a function or a transformer, not {function!r:.60}.")
    names = getattr(function, "feature_names_in_", None)
    if names is not None and not set(names) <= set(schema.names):
        raise InputError(f"The transformer needs the columns {list(names)}, but a state has {list(schema.names)}.")
    if getattr(function, "n_features_in_", None) is None and _unfitted(function):
        raise InputError("The transformer is not fitted. Give the fitted one that the weights were learned with.")
    result = call(_values(schema, encoded) if names is None else _frame(schema, encoded)[list(names)])
    wanted = f"The feature function takes an array of {len(encoded)} states, and must give a row of numbers for each"
    try:
        if sparse.issparse(result):
            result = checked_csr("Its answer", result)
            result.sum_duplicates()
        else:
            result = np.ascontiguousarray(result, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{wanted} ({error}).") from None
    if result.ndim != 2 or result.shape[0] != len(encoded):
        raise InputError(f"{wanted}, not shape {result.shape}.")
    if not np.isfinite(result.data if sparse.issparse(result) else result).all():
        hint = " Some states have gaps, which it gets as NaN." if np.isnan(encoded).any() else ""
        raise InputError(f"The feature function gave a value that is not finite.{hint}")
    return result


def _marks(features: Matrix) -> Floats:
    """A weighted sum of each row, which changes if features swap places, and the size that it is judged against."""
    return np.array([features @ np.cos(np.arange(features.shape[1])), abs(features).sum(axis=1)])
