"""How an environment's observations, nested or not, become the columns of a state."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MASK_KEY = "action_mask"


class Leaf(NamedTuple):
    """An array within an observation: the keys and positions that lead to it, and its shape."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]

    def within(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation


@dataclass(frozen=True)
class Layout:
    """A state is `leaves`, flattened in order. If `masked`, the observation is a dict that also holds the mask."""

    leaves: tuple[Leaf, ...]
    masked: bool = False

    @property
    def width(self) -> int:
        return sum(math.prod(leaf.shape) for leaf in self.leaves)

    def flatten(self, given: Any) -> tuple[NDArray[Any], Any] | None:
        """The columns and mask of one observation, a list of them, or a vector environment's batch; else None."""
        found = self._joined(given)
        if found is not None or not (isinstance(given, list | tuple) and given and self.leaves[0].path):
            return found
        rows = [row for each in given if (row := self._joined(each)) is not None and row[0].ndim == 1]
        if len(rows) < len(given):
            return None
        masks = [mask for _, mask in rows]
        return np.stack([row for row, _ in rows]), None if any(mask is None for mask in masks) else masks

    def _joined(self, given: Any) -> tuple[NDArray[Any], Any] | None:
        nested = bool(self.leaves[0].path)
        if not isinstance(given, Mapping | tuple if nested else np.ndarray | list | tuple):
            return None
        try:
            parts = [leaf.within(given) for leaf in self.leaves]
            arrays = [np.asarray(part) for part in parts]
        except (LookupError, TypeError, ValueError):
            return None
        batch = arrays[0].shape[: arrays[0].ndim - len(self.leaves[0].shape)]
        pairs = zip(arrays, self.leaves, strict=True)
        if len(batch) > 1 or any(a.shape != batch + leaf.shape or a.dtype.kind not in "biuf" for a, leaf in pairs):
            return None
        if isinstance(given, tuple) and nested:
            # A longer tuple is something else, and a tuple of tuples is several observations, not one batch.
            if len(given) != len({leaf.path[0] for leaf in self.leaves}):
                return None
            if batch and any(isinstance(part, tuple) for part in parts):
                return None
        flat = [array.reshape(*batch, math.prod(array.shape[len(batch) :])) for array in arrays]
        mask = given.get(MASK_KEY) if self.masked and isinstance(given, Mapping) else None
        return np.concatenate(flat, axis=-1), mask
