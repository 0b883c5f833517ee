"""The automatic choices for an environment, of which a warm-up has shown only a part."""

import math
from typing import Any

import numpy as np

from untriad._base.arrays import Floats
from untriad._base.errors import InputError
from untriad.engine.batch import Scales
from untriad.features import MAX_TABULAR_STATES, FeatureMap, Schema, Tabular, Tiles, fit_features
from untriad.features.scaling import fit_box
from untriad.features.tiles import MAX_TILINGS

_SMALL_GRID = 2**14  # cells of several columns, above which generalising beats a table
_WIDENING = 0.5  # of the warm-up's range, on each side that has no bound
_LOOSE = 100.0  # times that range: a bound further out than this says nothing of where the states are
_IN_USE = 1 / 8
_TILES, _TILINGS, _TABLE, _WEIGHTS = 10, 32, 2**17, 2**22


def choose_features(
    features: Any, schema: Schema, n_actions: int, sample: Floats | None, bounds: Any, seed: int
) -> FeatureMap:
    """A table of all states where they can be listed, and tiles otherwise. docs/train-method.md gives the reasons."""
    sample = np.empty((0, len(schema.columns))) if sample is None else sample
    if not isinstance(features, str) or features not in ("auto", "tabular", "tiles", "fourier"):
        return fit_features(features, schema, sample, seed=seed)
    box = fit_box(schema, sample, bounds)
    bounded = np.zeros(box.shape, bool) if bounds is None else box == np.broadcast_arrays(box[0], *bounds)[1:]
    if features in ("auto", "tabular"):
        most = _SMALL_GRID if features == "auto" and (schema.numeric or len(schema.columns) > 1) else MAX_TABULAR_STATES
        numbers = sample[:, schema.numeric]
        # A column that never moved may yet prove continuous.
        countable = bounded.all() and (numbers == numbers.round()).all()
        countable &= features == "tabular" or (numbers != numbers[:1]).any(axis=0).all()
        if countable and (states := _grid(schema, box, most)) is not None:
            return Tabular(schema, states)
        if features == "tabular":
            raise InputError(
                f"Tabular features need at most {most:,} states, of labels or bounded whole numbers. Use tiles."
            )
    seen = fit_box(schema, sample, None if len(sample) else bounds)
    width = seen[1] - seen[0]
    bounded &= (np.abs(box - seen) <= _LOOSE * width) | (width == 0)
    box = np.where(bounded, box, seen + _WIDENING * np.outer([-1, 1], np.where(width > 0, width, 2.0)))
    if features == "fourier":
        return fit_features(features, schema, sample, bounds=box)
    tilings = min(max(_TILINGS, 2 * len(schema.columns)), MAX_TILINGS)
    table_size = max(min(_TABLE, _WEIGHTS // n_actions), 2 * tilings)
    options: dict[str, Any] = {"bounds": box, "tiles": _TILES, "tilings": tilings, "table_size": table_size}
    return fit_features("tiles", schema, sample, seed=seed, **options)


def known_scales(features: FeatureMap, n_actions: int) -> Scales:
    """What the learner's automatic settings may assume of these features, under a behavior that follows the weights."""
    if not isinstance(features, Tabular | Tiles):
        return Scales()
    # A max over noisy values can pass the rewards' bound for a while, and a ridge would then ruin the policy.
    reason = "None was needed: tables and tiles get one only if their predictions run away."
    # Good policies dwell on a small part of the pairs, so steps need not stay large for the sake of all of them.
    return Scales(spread=features.size * n_actions * _IN_USE, ridge=0.0, ridge_reason=reason)


def _grid(schema: Schema, box: Floats, most: int) -> Floats | None:
    """Every combination of labels and whole numbers, unless there are more than `most`."""
    ends = {j: (0, count) for j, count in schema.categories.items()}
    ends |= {j: (math.ceil(low), math.floor(high) + 1) for j, low, high in zip(schema.numeric, *box, strict=True)}
    if math.prod(end - start for start, end in ends.values()) > most:
        return None
    states = np.empty((1, 0))
    for j in range(len(ends)):
        values = np.arange(*ends[j], dtype=float)
        states = np.column_stack([states.repeat(len(values), axis=0), np.tile(values, len(states))])
    return states
