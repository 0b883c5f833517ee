"""The features of every action in a state, and the automatic choice of a feature map for an environment."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from untriad.errors import InputError, whole
from untriad.features import MAX_TABULAR_STATES, FeatureMap, Schema, Tabular, Tiles, fit_features
from untriad.features.scaling import fit_box
from untriad.features.schema import Floats

Rows = tuple[NDArray[np.int32], Floats]  # both A×k: action a has `values[a]` at `indices[a]`

_SMALL_GRID = 2**14  # cells of several columns, above which generalising beats a table
_WIDENING = 0.25  # of the warm-up's range, on each side that has no bound


def choose_features(features: Any, schema: Schema, sample: Floats | None, bounds: Any, seed: int) -> FeatureMap:
    """A table of all states where they can be listed, and tiles otherwise. A warm-up never shows every state."""
    sample = np.empty((0, len(schema.columns))) if sample is None else sample
    if not isinstance(features, str) or features not in ("auto", "tabular", "tiles", "fourier"):
        return fit_features(features, schema, sample, seed=seed)
    seen, box = fit_box(schema, sample), fit_box(schema, sample, bounds)
    given = np.full_like(box, np.inf) if bounds is None else np.array(bounds, float).reshape(box.shape)
    known = np.abs(given) < 1e30
    if features in ("auto", "tabular"):
        most = _SMALL_GRID if features == "auto" and len(schema.columns) > 1 else MAX_TABULAR_STATES
        numbers = sample[:, schema.numeric]
        countable = known.all() and (numbers == numbers.round()).all()
        if countable and (states := _grid(schema, box, most)) is not None:
            return Tabular(schema, states)
        if features == "tabular":
            raise InputError(
                f"Tabular features need at most {most:,} states, of labels or bounded whole numbers. Use tiles."
            )
    box = np.where(known, box, box + _WIDENING * np.outer([-1, 1], seen[1] - seen[0]))
    return fit_features("fourier" if features == "fourier" else "tiles", schema, sample, seed=seed, bounds=box)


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


class Pairs:
    """x(s, a) is φ(s) in the place of action a, so the weights are p×A."""

    def __init__(self, features: FeatureMap, n_actions: int) -> None:
        self.features, self.n_actions = features, n_actions
        self.size = whole("The number of features times actions", features.size * n_actions, high=2**27)
        self._shifts = np.arange(n_actions, dtype=np.int32)[:, None]
        self._active = features.active if isinstance(features, Tiles | Tabular) else None
        self._ones = np.ones((n_actions, len(features.blocks) if isinstance(features, Tiles) else 1))

    def rows(self, state: Floats) -> Rows:
        if self._active is not None and (active := self._active(state))[0] >= 0:
            return active * self.n_actions + self._shifts, self._ones
        row = self.features.transform(state[None])
        indices, values = (row.indices, row.data) if sparse.issparse(row) else (np.arange(row.shape[1]), row[0])  # type: ignore[union-attr]
        return indices.astype(np.int32) * self.n_actions + self._shifts, np.tile(values, (self.n_actions, 1))

    def columns(self, weights: Floats) -> Floats:
        """The weights as a model holds them."""
        return weights.reshape(-1, self.n_actions)


class PairTable(Pairs):
    """A finite problem's own x(s, a): S×A×d, or S·A sparse rows. The model holds the table of its action values."""

    def __init__(self, table: Any, schema: Schema, n_actions: int) -> None:
        if len(schema.columns) != 1 or not schema.categories:
            raise InputError("A table of features needs states that are one Discrete value.")
        count = schema.categories[0]
        if table.shape[:-1] not in ((count, n_actions), (count * n_actions,)):
            raise InputError(f"A table of features must have shape ({count}, {n_actions}, d), not {table.shape}.")
        super().__init__(Tabular(schema, np.arange(count, dtype=float)[:, None]), n_actions)
        self.size = table.shape[-1]
        self._table = sparse.csr_array(table.reshape(count * n_actions, self.size), dtype=float)
        if not np.isfinite(self._table.data).all():
            raise InputError("A table of features must hold finite numbers only.")
        self._known: dict[int, Rows] = {}

    def rows(self, state: Floats) -> Rows:
        index = int(state[0])
        if index not in self._known:
            whole("A state of the table", index, 0, self.features.size - 1)
            part = self._table[index * self.n_actions : (index + 1) * self.n_actions]
            lengths = np.diff(part.indptr)
            filled = np.arange(lengths.max()) < lengths[:, None]
            indices, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape)
            indices[filled], values[filled] = part.indices, part.data
            self._known[index] = indices, values
        return self._known[index]

    def columns(self, weights: Floats) -> Floats:
        return super().columns(self._table @ weights)
