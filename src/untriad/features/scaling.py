"""The range of each numeric column, from data that may be huge, tiny, constant or strewn with outliers."""

from typing import Any

import numpy as np

from untriad._base.arrays import Floats
from untriad._base.errors import InputError
from untriad.features.base import checked
from untriad.features.schema import Schema

LARGEST = 1e300  # differences and small multiples of such values are still finite
_FENCE = 20.0
_TAIL = 0.001
_UNBOUNDED = 1e30  # Gymnasium's spaces write the largest float32 for "no bound"


def inliers(values: Floats) -> Floats:
    """The values within 20 times the distance from the median that holds nine in ten of those that differ from it."""
    values = np.clip(values, -LARGEST, LARGEST)
    median = np.quantile(values, 0.5, method="lower")
    distances = np.abs(values - median)
    differing = distances[distances > max(4 * np.spacing(abs(median)), 1 / LARGEST)]
    if not len(differing):  # constant, but for rounding
        return np.array([median])
    return values[distances <= _FENCE * np.quantile(differing, 0.9, method="lower")]


def fit_box(schema: Schema, sample: Floats, bounds: Any = None) -> Floats:
    """2×m: the low and high end of each numeric column. `bounds`, a pair (low, high), settles those that are finite."""
    box = np.empty((2, len(schema.numeric)))
    given = np.full_like(box, np.inf)
    if bounds is not None:
        try:
            given[0], given[1] = bounds
        except (TypeError, ValueError):
            raise InputError(f"bounds must be (low, high), each a number or {box.shape[1]} numbers.") from None
    known = np.abs(given) < _UNBOUNDED
    if (known.all(axis=0) & (given[0] > given[1])).any():
        raise InputError("bounds must be (low, high), but a low end is above its high end.")
    for place, j in enumerate(schema.numeric):
        if known[:, place].all():
            continue
        if not len(sample):
            raise InputError(f"Column {schema.names[j]!r} has no finite bounds, and no states to take them from.")
        values = inliers(sample[:, j])
        low, high = np.quantile(values, _TAIL, method="lower"), np.quantile(values, 1 - _TAIL, method="higher")
        box[:, place] = (low, high) if low < high else (values.min(), values.max())
    return np.sort(np.where(known, given, box), axis=0)


def checked_box(name: str, box: Any, schema: Schema) -> Floats:
    box = checked(name, box, (2, len(schema.numeric)))
    if (box[0] > box[1]).any() or (np.abs(box) > 4 * LARGEST).any():
        raise InputError(f"The array {name!r} must hold a low end and then a high end for each numeric column.")
    return box


def widths(box: Floats) -> Floats:
    """What to divide by to map the box to [0, 1]. A constant column maps to 0."""
    return np.where(box[1] - box[0] > 1 / LARGEST, box[1] - box[0], 1.0)
