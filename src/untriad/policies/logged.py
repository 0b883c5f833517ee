"""The policy that made a log, as far as the log shows it."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from untriad._base.arrays import Flags, Floats
from untriad.features import Tabular
from untriad.logs import Log
from untriad.policies.base import Rule

_NUMBERS = 2**23  # of the states that are remembered
_NEIGHBOURS = 20_000


def logged_rule(log: Log) -> Rule:
    """How often each action was taken in a state. A state that was not acted in follows a near one that was."""
    index = Tabular.fit(log.schema, log.sample(_NUMBERS // (4 + len(log.schema.columns))))
    counts = sparse.csr_array((index.size, len(log.actions)))
    for chunk in log.chunks():
        found = index.indices(chunk.states)
        known = found >= 0
        counts += sparse.csr_array((np.ones(known.sum()), (found[known], chunk.actions[known])), shape=counts.shape)
    some = np.random.default_rng(0).permutation(index.size)[:_NEIGHBOURS]

    def rule(states: Floats, mask: Flags | None) -> Floats:
        found = index.indices(states)
        if (new := found < 0).any():
            near = index.states[some]
            scales = np.where(np.ptp(near, axis=0) > 0, near.std(axis=0), 1.0)
            found[new] = some[KDTree(near / scales).query(states[new] / scales, eps=1.0)[1]]
        weights = counts[found].toarray()
        if mask is not None:
            weights[~(weights * mask).any(axis=1)] = 1.0
        return weights

    return rule
