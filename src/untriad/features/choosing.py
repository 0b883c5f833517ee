"""Fitting a feature map by its name, and choosing one."""

import math
from typing import Any

import numpy as np

from untriad._base.arrays import Floats
from untriad._base.errors import InputError, unknown, whole
from untriad.features.base import FeatureMap, checked_states
from untriad.features.custom import Custom
from untriad.features.linear import Linear
from untriad.features.schema import Schema
from untriad.features.smooth import RBF, Fourier
from untriad.features.tabular import Tabular, distinct_rows
from untriad.features.tiles import Tiles

KINDS = ("auto", "tabular", "linear", "tiles", "fourier", "rbf")
MAX_TABULAR_STATES = 1_000_000

_SMALL_GRID = 1024
_VISITS = 10
_RBF_COLUMNS = 12


def fit_features(
    features: Any, schema: Schema, sample: Floats, *, states: Floats | None = None, seed: int = 0, **options: Any
) -> FeatureMap:
    """A map fitted to `sample`, n×k encoded states. `features` is a kind, a function, a transformer or a fitted map.

    A table holds `states`, the distinct states, or else those of the sample. `options` go to the kind's `fit`.
    """
    if isinstance(features, FeatureMap):
        if features.schema != schema:
            raise InputError("The features were fitted to states with other columns or labels.")
        return features
    if isinstance(features, str) and features not in KINDS:
        raise unknown("features", features, KINDS)
    sample = checked_states(schema, sample)
    states = sample if states is None else checked_states(schema, states)
    if not len(sample) and not (features == "tiles" and "bounds" in options):
        raise InputError("There are no states to fit the features to.")
    if not isinstance(features, str):
        return Custom.fit(schema, sample, features, **options)
    match _choose(schema, sample, states) if features == "auto" else features:
        case "tabular":
            table = Tabular.fit(schema, states, **options)
            whole("The number of states in a table", table.size, 1, MAX_TABULAR_STATES)
            return table
        case "tiles":
            return Tiles.fit(schema, sample, seed=seed, **options)
        case "fourier":
            return Fourier.fit(schema, sample, **options)
        case "rbf":
            return RBF.fit(schema, sample, seed=seed, **options)
        case _:
            return Linear.fit(schema, sample, **options)


def _choose(schema: Schema, sample: Floats, states: Floats) -> str:
    if _countable(schema, sample, distinct_rows(states)):
        return "tabular"
    if not schema.numeric or len(schema.numeric) > _RBF_COLUMNS:
        return "linear"
    return "tiles" if len(schema.columns) <= 2 and not schema.categories else "rbf"


def _countable(schema: Schema, sample: Floats, states: Floats) -> bool:
    """States are countable if they recur, or if they are whole numbers and labels that fill much of their grid."""
    if len(states) > MAX_TABULAR_STATES:
        return False
    if len(states) * _VISITS <= len(sample):
        return True
    if (states != np.round(states)).any() or (np.abs(states) > 2**53).any():
        return False
    grid = math.prod(len(np.unique(column)) for column in states.T)
    return grid <= max(_SMALL_GRID, _VISITS * len(states))
