"""Fitted weights as a model."""

from dataclasses import dataclass, field, replace

import numpy as np

from untriad._base.arrays import Flags, Floats
from untriad._base.status import Status
from untriad.features import Custom, FeatureMap, Tabular, Tiles
from untriad.model import Model
from untriad.offline.parts import Part
from untriad.offline.result import Estimate

_BELOW = 1e-9  # of the values' size: enough to lose a tie


@dataclass(eq=False, repr=False)
class LearnedModel(Model):
    """A model fresh from `learn`. Once saved and loaded, it keeps the numbers of `estimate` in `info`."""

    estimate: Estimate = field(kw_only=True)


def model_of(part: Part, weights: Floats, estimate: Estimate) -> LearnedModel:
    source = part.source
    if estimate.status == Status.DIVERGED:  # no such weights may pass for values
        weights = np.zeros_like(weights)
    features, one = _with_one(part)
    table = one[:, None] * weights[-1]
    table[: len(weights) - 1] += weights[:-1]
    allowed = _allowed(part)
    if source.tabular:
        # An untried action has its state's value, which can tie with the best that was tried.
        tried = part.mean[:-1] > 0
        best = np.where(tried, table, -np.inf).max(axis=1, keepdims=True)
        lower = best - _BELOW * (np.abs(table).max() or 1.0)
        table = np.where(tried | np.isinf(best), table, np.minimum(table, lower))
    elif not (tried := part.mean[-1] > 0).all():
        # The mean of the tried actions is never above their best.
        lower = table[:, tried].mean(axis=1) - _BELOW * (part.size(weights) or 1.0) * one
        table[:, ~tried] = lower[:, None]
    return LearnedModel(features, source.log.actions, table, allowed, estimate.to_dict(), estimate=estimate)


def _with_one(part: Part) -> tuple[FeatureMap, Floats]:
    """The model's features, and their weights that predict 1 in every state. A user's own gain a constant."""
    features = part.source.features
    if isinstance(features, Custom):
        features = replace(features, constant=np.ones(1, bool))
        return features, (np.arange(features.size) == features.size - 1).astype(float)
    # A table's features add up to 1, as do those of a tiling. The other kinds begin with a constant.
    count = features.size if isinstance(features, Tabular) else features.blocks[0] if isinstance(features, Tiles) else 1
    return features, (np.arange(features.size) < count).astype(float)


def _allowed(part: Part) -> Flags | None:
    """For a table, the actions that the log ever allows in each state."""
    if not part.source.tabular:
        return None
    points = next(part.source.pieces()).points
    return None if points.allowed is None else points.features[:, :-1].T @ points.allowed.astype(float) > 0
