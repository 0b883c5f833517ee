"""A policy for a log, which can also be the log's own: its policy column, or the policy that made it."""

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse

from untriad._base.arrays import Flags, Floats
from untriad._base.distinct import distinct_rows
from untriad._base.errors import InputError
from untriad.features import Tabular
from untriad.features.choosing import MAX_TABULAR_STATES
from untriad.logs import Log
from untriad.policies.policy import Domain, Policy, Weights
from untriad.policies.reader import is_model, read_policy
from untriad.reports.findings import LOGGED

_NUMBERS = 2**23  # of the states that are remembered
_NEIGHBOURS = 20_000


def policy_for_log(policy: Any, log: Log) -> Policy:
    """As `read_policy`, and also from "logged", or from None for the log's policy column."""
    domain = Domain("log", log.schema, log.actions, log.distinct_states)
    if policy is None:
        if next(log.chunks(rows=1)).policy is None:
            raise InputError("Give a policy, or read the log with a policy_column.")
        return Policy("the log's policy column", domain, None)
    if isinstance(policy, str) and policy.lower() == LOGGED:
        frequencies = cache(lambda: _frequencies(log))  # learned features have a model of the logger instead
        return Policy(LOGGED, domain, lambda states, mask: frequencies()(states, mask))
    if log.own_schema == log.schema or is_model(policy):  # a model takes the columns that it needs by name
        return read_policy(policy, domain)
    try:
        own = read_policy(policy, Domain("log", log.own_schema, log.actions, partial(_own_states, log)))
    except InputError as error:
        if log.step is not None:
            with suppress(InputError):
                return read_policy(policy, domain)  # a table may have the step as a column too
        raise error
    weights = own.weights
    assert weights is not None
    return replace(own, domain=domain, weights=lambda states, mask: weights(log.own_states(states), mask))


def _own_states(log: Log, limit: int) -> Floats | None:
    states = log.distinct_states(MAX_TABULAR_STATES)
    own = None if states is None else distinct_rows(log.own_states(states))
    return own if own is not None and len(own) <= limit else None


def _frequencies(log: Log) -> Weights:
    """How often each action was taken in a state. A state that was not acted in follows a near one that was."""
    from scipy.spatial import KDTree  # slow to load

    index = Tabular.fit(log.schema, log.sample(_NUMBERS // (4 + len(log.schema.columns))))
    counts = sparse.csr_array((index.size, len(log.actions)))
    for chunk in log.chunks():
        found = index.indices(chunk.states)
        known = found >= 0
        counts += sparse.csr_array((np.ones(known.sum()), (found[known], chunk.actions[known])), shape=counts.shape)
    some = np.random.default_rng(0).permutation(index.size)[:_NEIGHBOURS]

    def look_up(states: Floats, mask: Flags | None) -> Floats:
        found = index.indices(states)
        if (new := found < 0).any():
            near = np.ma.masked_invalid(index.states[some])
            centre, scales = near.mean(axis=0).filled(0), near.std(axis=0).filled(0)
            scales[np.ma.ptp(near, axis=0).filled(0) == 0] = 1.0
            points = [np.nan_to_num((each - centre) / scales) for each in (near.data, states[new])]  # a gap is central
            found[new] = some[KDTree(points[0]).query(points[1], eps=1.0)[1]]
        weights = counts[found].toarray()
        if mask is not None:
            weights[~(weights * mask).any(axis=1)] = 1.0
        return weights

    return look_up
