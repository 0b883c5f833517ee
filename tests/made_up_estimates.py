"""Estimates with numbers of a test's choosing."""

from dataclasses import replace

import numpy as np

import untriad as ut
from untriad.offline.result import ActionShare

_PLAIN = ut.Estimate(
    value=0.0,
    interval=(0.0, 0.0),
    logged_value=10.0,
    uncovered=0.0,
    ridge=0.0,
    ridge_reason="None was needed.",
    shrinkage=0.0,
    status="converged",
    solver="batch",
    cautions=(),
    policy="plan",
    held_out=False,
    discount=0.9,
    horizon=None,
    beyond_log=0.0,
    algorithm="q-evaluation",
    features="tabular",
    n_features=2,
    n_rows=100,
    n_episodes=10,
    log_summary=("100 transitions.",),
    actions=(ActionShare("go", 1.0, 1.0, 0.0),),
    replicates=np.zeros(0),
    moves=np.zeros(0),
    leaning=np.zeros(0),
)


def estimate(value, half=1.0, **fields):
    return replace(_PLAIN, value=value, interval=(value - half, value + half), **fields)


def comparison(**policies):
    """Against a logged policy that is known to earn 10. Nothing pairs them, so a difference's half-widths add up."""
    estimates = {name: each if isinstance(each, ut.Estimate) else estimate(each) for name, each in policies.items()}
    return ut.Comparison(estimates | {"logged": estimate(10.0, 0.0)})
