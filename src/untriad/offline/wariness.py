"""Caution with fixed features: each action loses a multiple of its standard error, so the usual one wins a near tie."""

import numpy as np
from scipy import sparse

from untriad._base.arrays import Floats
from untriad.offline.fits import Fit
from untriad.offline.products import rows_of
from untriad.offline.regression import DenseGram, Gram, Penalties, SparseGram
from untriad.offline.shrinkage import SLIGHT
from untriad.solvers.transitions import dense

_ERRORS = 2.0  # standard errors
_STATES = 20_000  # in which they are worked out


def wary(fit: Fit, scale: float) -> Floats:
    """The weights, less each action's standard error as far as the features can follow it. `scale` multiplies that."""
    stats, task = fit.stats, fit.stats.task
    batch = next(stats.batches(), None)
    if batch is None or not len(batch.at):
        return fit.weights
    states, rows = batch.states, slice(None, None, -(-len(batch.at) // _STATES))
    here, there = (rows_of(states.features, each[rows]) for each in (batch.at, batch.to))
    following = np.einsum("sa,sa->s", there @ fit.weights, fit.bootstrap.choice(states)[batch.to[rows]])
    predicted = (here @ fit.weights)[np.arange(here.shape[0]), batch.actions[rows]]
    noise = np.std(batch.rewards[rows] + task.discount * batch.going[rows] * following - predicted)
    leverage = stats.regression(1.0, 0.0).leverage  # a heavy penalty would hide how little a rare action was seen
    errors = np.sqrt(np.column_stack([leverage(here, action) for action in range(stats.shape[1])]))
    errors -= errors.min(axis=1, keepdims=True)  # which leaves the usual action's value as it is
    used = np.arange(stats.shape[0]) if stats.dataset.leading is None else stats.dataset.leading
    squares = here[:, used].T @ here[:, used]
    gram: Gram
    if stats.dataset.tabular or stats.dataset.thin:
        gram = SparseGram([sparse.csr_array(squares)])
    else:
        gram = DenseGram(dense(squares)[None], used)
    regression = gram.regression(Penalties.of(stats.dataset.sizes, SLIGHT, 0.0))
    costs = np.hstack([regression.weights(sums[:, None]) for sums in (here.T @ errors).T])
    return fit.weights - _ERRORS * scale * noise * costs
