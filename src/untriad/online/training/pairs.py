"""From the features of a state to those of its pairs with each action."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from untriad._base.arrays import Floats
from untriad._base.errors import InputError, whole
from untriad.features import FeatureMap, Schema, Tabular, Tiles
from untriad.features.actions import ActionLayout
from untriad.online.learner import Learner
from untriad.online.learner.learner import MAX_FEATURES

Indices = NDArray[np.int32]
Handle = tuple[Indices, Floats, Floats]  # the indices and values of φ(s), and s


class Pairs:
    """The features of states one at a time, and of their pairs as a `Learner` takes them."""

    def __init__(self, features: FeatureMap, n_actions: int) -> None:
        self.features, self.n_actions = features, n_actions
        self._layout = ActionLayout(features.size, n_actions, interleaved=True)
        self.size = whole("Features times actions", self._layout.size, high=MAX_FEATURES)
        self._active = features.active if isinstance(features, Tiles | Tabular) else None
        self._ones = np.ones(len(features.blocks) if isinstance(features, Tiles) else 1)

    def see(self, state: Floats) -> Handle:
        if self._active is not None:
            if (active := self._active(state))[0] < 0:
                raise InputError(f"The state {state} is not in the table of states. Use tiles as the features.")
            return active, self._ones, state
        row = self.features.transform(state[None])
        if isinstance(row, np.ndarray):
            return np.arange(row.shape[1], dtype=np.int32), row[0].copy(), state
        return row.indices.astype(np.int32), row.data, state

    def target_values(self, learner: Learner, handle: Handle) -> list[float]:
        return learner.target_values(handle[0], handle[1], self.n_actions).tolist()

    def rows(self, handles: Sequence[Handle], actions: NDArray[np.int64] | None = None) -> sparse.csr_array:
        """x(s, a) for the given action in each state, or else for every action."""
        if actions is not None and not 0 <= actions.min() <= actions.max() < self.n_actions:
            raise InputError(f"An action's index must be from 0 to {self.n_actions - 1}.")
        indices, values, _ = zip(*handles, strict=True)
        bounds = np.fromiter(itertools.accumulate(map(len, indices), initial=0), np.int32, len(handles) + 1)
        # Joining bytes is several times quicker than concatenating many short arrays.
        joined = np.frombuffer(b"".join(indices), np.int32)
        amounts = np.concatenate(values) if self._active is None else np.ones(len(joined))
        return self._layout.pairs((amounts, joined, bounds), actions=actions)

    def columns(self, weights: Floats) -> Floats:
        """The weights as a model holds them."""
        return self._layout.table(weights)


class PairTable(Pairs):
    """A finite problem's own x(s, a): S×A×d, or S·A rows. The model holds the table of its action values."""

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

    def target_values(self, learner: Learner, handle: Handle) -> list[float]:
        table, first = self._table, int(handle[0][0]) * self.n_actions
        starts = table.indptr[first : first + self.n_actions + 1].tolist()
        parts = map(slice, starts, starts[1:])
        return [learner.target_values(table.indices[part], table.data[part]).item() for part in parts]

    def rows(self, handles: Sequence[Handle], actions: NDArray[np.int64] | None = None) -> sparse.csr_array:
        return self._table[super().rows(handles, actions).indices]

    def columns(self, weights: Floats) -> Floats:
        return super().columns(self._table @ weights)
