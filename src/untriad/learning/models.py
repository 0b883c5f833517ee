"""Fitted weights as a model."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse.linalg import lsmr

from untriad.features import Tabular
from untriad.fitting.parts import Part
from untriad.fitting.result import Estimate
from untriad.model import Model
from untriad.problems.tables import Flags, Floats

_BELOW = 1e-9  # of the values' size: enough to lose a tie
_SAMPLE = 5000


@dataclass(eq=False, repr=False)
class LearnedModel(Model):
    """A model fresh from `learn`. Once saved and loaded, it keeps the numbers of `estimate` in `info`."""

    estimate: Estimate = field(kw_only=True)


def model_of(part: Part, weights: Floats, estimate: Estimate) -> LearnedModel:
    source = part.source
    if estimate.status == "diverged":  # no such weights may pass for values
        weights = np.zeros_like(weights)
    one, exact = _one(part)
    if not exact:
        note = "The features cannot represent a constant, so the model's values are offset. Its policy is not affected."
        estimate = replace(estimate, cautions=(*estimate.cautions, note))
    table = weights[:-1] + one[:, None] * weights[-1]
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
    return LearnedModel(source.features, source.log.actions, table, allowed, estimate.to_dict(), estimate=estimate)


def _one(part: Part) -> tuple[Floats, bool]:
    """The weights that predict 1 in every state, and whether they do."""
    features = part.source.features
    if isinstance(features, Tabular):
        return np.ones(features.size), True
    rows = features.transform(part.source.log.sample(_SAMPLE))
    ones = np.ones(rows.shape[0])
    constant = np.flatnonzero((ones @ rows == len(ones)) & (ones @ (rows * rows) == len(ones)))
    # The sample may hide that a feature is sometimes 0; the whole log's sums do not.
    constant = constant[part.mean[constant].sum(axis=1) == part.n_rows]
    if len(constant):
        return (np.arange(features.size) == constant[0]).astype(float), True
    weights = lsmr(rows, ones, atol=1e-12, btol=1e-12, conlim=1e12, maxiter=1000)[0]
    return weights, bool(np.abs(rows @ weights - 1).max() < 1e-6)


def _allowed(part: Part) -> Flags | None:
    """For a table, the actions that the log ever allows in each state."""
    if not part.source.tabular:
        return None
    points = next(part.source.pieces()).points
    return None if points.allowed is None else points.features[:, :-1].T @ points.allowed.astype(float) > 0
