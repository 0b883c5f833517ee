"""Which states lead to which. A chain is a square sparse matrix without stored zeros."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from untriad._base.arrays import Flags, Floats, Indices
from untriad.problems.tables import per_entry


def distances(chain: sparse.csr_array, sources: Flags) -> Floats:
    """The fewest steps from any of `sources` to each state; infinite where there is no path."""
    if not sources.any():
        return np.full(len(sources), np.inf)
    return csgraph.dijkstra(chain, indices=np.flatnonzero(sources), unweighted=True, min_only=True)


def reachable(chain: sparse.csr_array, sources: Flags) -> Flags:
    return sources if sources.all() else np.isfinite(distances(chain, sources))


def closed_classes(chain: sparse.csr_array) -> tuple[Indices, Flags]:
    """Each state's communicating class, and whether the state is recurrent: its class is never left."""
    count, labels = csgraph.connected_components(chain, connection="strong")
    origins = per_entry(chain, labels)
    closed = np.ones(count, dtype=bool)
    closed[origins[origins != labels[chain.indices]]] = False
    return labels, closed[labels]


def sustainable(transitions: sparse.csr_array, allowed: Flags) -> Flags:
    """The `allowed` pairs (S×A) after which, whatever happens, allowed pairs can be taken for ever."""
    kept = allowed.copy()
    if kept.any():
        entering = transitions.tocsc()
        lost = np.flatnonzero(~kept.any(axis=1))
        while len(lost):
            pairs = entering[:, lost].indices
            pairs = pairs[kept.flat[pairs]]
            kept.flat[pairs] = False
            touched = np.unique(pairs // kept.shape[1])
            lost = touched[~kept[touched].any(axis=1)]
    return kept
