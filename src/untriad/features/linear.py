"""A constant, the numbers standardised, and the categories one-hot."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse

from untriad._base.arrays import Floats, Matrix
from untriad._base.errors import InputError
from untriad._base.memory import require
from untriad.features.base import FeatureMap, checked, checked_states, one_hot
from untriad.features.scaling import checked_box, inliers
from untriad.features.schema import Schema

_DENSE_LABELS = 64  # with more labels than this the rows are sparse
_COMMON_LABELS = 64  # a new label is a mix of at most this many, so that its row stays short
_CACHED = 2**16  # entries that are worked out at once, so that they stay in the processor's cache


@dataclass(eq=False, repr=False)
class Linear(FeatureMap):
    """Numbers are clipped to `limits`, then become (x − mean) / deviation. A new label is the mix `shares`."""

    kind: ClassVar[str] = "linear"
    limits: Floats
    mean: Floats
    deviation: Floats
    shares: Floats

    def __post_init__(self) -> None:
        self.limits = checked_box("limits", self.limits, self.schema)
        self.mean = checked("mean", self.mean, (len(self.schema.numeric),))
        self.deviation = checked("deviation", self.deviation, self.mean.shape)
        self.shares = checked("shares", self.shares, (sum(self.schema.categories.values()),))
        if ((self.shares < 0) | (self.shares > 1)).any():
            raise InputError("The array 'shares' must hold numbers from 0 to 1.")
        with np.errstate(all="ignore"):
            if not (np.abs((self.limits - self.mean) / self.deviation) < 1e100).all():
                raise InputError("The array 'deviation' is too small for the limits.")

    @staticmethod
    def fit(schema: Schema, sample: Floats) -> "Linear":
        scales = np.empty((4, len(schema.numeric)))
        for place, j in enumerate(schema.numeric):
            values = inliers(sample[:, j])
            low, high = values.min(), values.max()
            width = high - low
            unit = (values - low) / (width or 1.0)  # the squares of the values themselves may overflow
            scales[:, place] = low - width, high + width, low + width * unit.mean(), width * unit.std() or 1.0
        shares = [_shares(sample[:, j], count) for j, count in schema.categories.items()]
        return Linear(schema, scales[:2], scales[2], scales[3], np.concatenate([np.empty(0), *shares]))

    @property
    def size(self) -> int:
        return 1 + len(self.mean) + self._n_curves + len(self.shares)

    @property
    def _n_curves(self) -> int:
        return 0

    def _curves(self, numbers: Floats, standard: Floats) -> Floats:
        """The features that a subclass adds, from the numeric columns as given and as standardised."""
        return numbers[:, :0]

    def with_constant(self, encoded: Floats) -> Matrix:
        return self._transform(checked_states(self.schema, encoded), 1)

    def _transform(self, encoded: Floats, ones: int = 0) -> Matrix:
        """With so many columns of `ones` at the end."""
        labels, start = [], 0
        for j, count in self.schema.categories.items():
            labels.append(one_hot(encoded[:, j], self.shares[start : start + count]))
            start += count
        width = self.size - len(self.shares)
        if len(self.shares) > _DENSE_LABELS:
            numeric, last = self._numeric(encoded, width), np.ones((len(encoded), ones))
            return sparse.hstack([sparse.csr_array(numeric), *labels, sparse.csr_array(last)], format="csr")
        result = self._numeric(encoded, self.size + ones)
        for block in labels:
            result[:, width : width + block.shape[1]] = block.toarray()
            width += block.shape[1]
        result[:, width:] = 1
        return result

    def _numeric(self, encoded: Floats, width: int) -> Floats:
        """Rows of `width` that begin with the constant, the standardised numbers and the curves."""
        require(8 * len(encoded) * width, f"Holding {width:,} features of {len(encoded):,} states")
        result, curves = np.empty((len(encoded), width)), 1 + len(self.mean)
        step = max(_CACHED // width, 64)
        for start in range(0, len(encoded), step):
            rows = result[start : start + step]
            numbers = np.asfortranarray(encoded[start : start + step, self.schema.numeric])  # short rows are slow
            standard = np.minimum(np.maximum(numbers, self.limits[0]), self.limits[1])
            standard -= self.mean
            standard /= self.deviation
            rows[:, 0], rows[:, 1:curves] = 1, standard
            rows[:, curves : curves + self._n_curves] = self._curves(numbers, standard)
        return result


def _shares(indices: Floats, count: int) -> Floats:
    seen = np.bincount(indices[indices >= 0].astype(np.intp), minlength=count).astype(np.float64)
    if not seen.any():
        seen += 1
    seen[np.argsort(-seen, kind="stable")[_COMMON_LABELS:]] = 0
    return seen / seen.sum()
