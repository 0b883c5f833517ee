"""`evaluate` and `compare`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Protocol

from untriad._base.errors import InputError, whole
from untriad._base.interrupts import Progress, stage
from untriad.algorithms import Algorithm
from untriad.algorithms.schedules import AUTO, Auto
from untriad.logs import Log, read_log
from untriad.offline.cautions import unflattered
from untriad.offline.comparison import Comparison
from untriad.offline.differences import difference
from untriad.offline.estimator import FixedEvaluator
from untriad.offline.result import Estimate, Segment
from untriad.offline.segments import Starts, column_of, divisions
from untriad.offline.settings import Settings, checked
from untriad.policies.logged import policy_for_log
from untriad.policies.policy import Policy
from untriad.reports.findings import LOGGED

MAX_POLICIES = 100


class Evaluator(Protocol):
    """What does not depend on the policy, worked out once."""

    def estimate(self, policy: Policy, starts: Starts | None, progress: Progress) -> Estimate:
        """The value from the log's start states, or from those of one segment."""


def evaluate(
    log: Any,
    policy: Any,
    *,
    discount: float | None = None,
    average_reward: bool = False,
    horizon: int | None = None,
    by: str | None = None,
    features: Any = AUTO,
    solver: str = AUTO,
    algorithm: Algorithm | str | None = None,
    ridge: float | Auto = AUTO,
    shrinkage: float | Auto = AUTO,
    seed: int = 0,
    progress: Progress | None = None,
) -> Estimate:
    """What `policy` would earn, with a 95% interval and how much of it the log covers.

    `log` is anything that `read_log` takes. `policy` is "uniform", "logged", an action's label, a model, a table or a
    function of states. Give a `discount` from 0 to 1, or `average_reward=True`. With a `horizon`, only that many steps
    count. `by` names a state column: each of its segments then gets a value and a lift over the logged policy.
    `features` is a kind, a function or a transformer. `algorithm` is a `QEvaluation` or a `DifferentialQEvaluation`.
    `shrinkage` is in observations.
    """
    settings = checked(False, discount, average_reward, solver, algorithm, ridge, shrinkage, seed, horizon)
    return _estimates(log, [policy], by, features, settings, progress)[0]


def compare(
    log: Any,
    policies: Mapping[str, Any] | Sequence[Any],
    *,
    discount: float | None = None,
    average_reward: bool = False,
    horizon: int | None = None,
    by: str | None = None,
    features: Any = AUTO,
    solver: str = AUTO,
    algorithm: Algorithm | str | None = None,
    ridge: float | Auto = AUTO,
    shrinkage: float | Auto = AUTO,
    seed: int = 0,
    progress: Progress | None = None,
) -> Comparison:
    """The values of several policies and of the logged one, with paired intervals for their differences.

    `policies` gives each by a name. In a list, words and files name themselves. The options are those of `evaluate`.
    """
    settings = checked(False, discount, average_reward, solver, algorithm, ridge, shrinkage, seed, horizon)
    named = _named(policies)
    estimates = _estimates(log, list(named.values()), by, features, settings, progress)
    return Comparison({name: replace(each, policy=name) for name, each in zip(named, estimates, strict=True)})


def _named(policies: Any) -> dict[str, Any]:
    if isinstance(policies, list | tuple):
        words = str | os.PathLike | Real
        pairs = [(str(each) if isinstance(each, words) else f"policy {i}", each) for i, each in enumerate(policies, 1)]
    elif isinstance(policies, Mapping):
        pairs = [(str(name), each) for name, each in policies.items()]
    else:
        raise InputError(f"policies must be a dict from names to policies, or a list, not {type(policies).__name__}.")
    whole("The number of policies", len(pairs), high=MAX_POLICIES)
    named: dict[str, Any] = {}
    for name, each in pairs:
        if name.lower() == LOGGED and not _is_logged(each):
            raise InputError(f"The name {name!r} stands for the policy that made the log. Give yours another.")
        if name in named and isinstance(policies, Mapping):
            raise InputError(f"Two policies are named {name!r}.")
        if name.lower() != LOGGED:
            named[name] = each
    return named | {LOGGED: LOGGED}


def _is_logged(policy: Any) -> bool:
    return isinstance(policy, str) and policy.lower() == LOGGED


def _estimates(
    source: Any, given: list[Any], by: str | None, features: Any, settings: Settings, progress: Progress | None
) -> list[Estimate]:
    if by is not None and settings.algorithm.differential:
        raise InputError("--by divides the start states, which a long-run rate forgets. Give a discount or a horizon.")
    log: Log = read_log(source).suited_to(features)
    place = None if by is None else column_of(log, by)
    fixed = settings.features_for(features, log)
    log = log.as_quantities() if fixed is None else log
    policies = [policy_for_log(each, log) for each in given]
    segments = [] if place is None else divisions(log, place)
    logged = next((each for each in policies if each.name == LOGGED), None) or policy_for_log(LOGGED, log)
    policies = [logged if each.name == LOGGED else each for each in policies]
    jobs = [
        (policy, starts)
        for policy in dict.fromkeys([*policies, logged])
        for starts in [None] * (policy in policies) + [each.starts for each in segments]
    ]
    evaluator: Evaluator
    if fixed is None:
        from untriad.offline.learned.answers import LearnedEvaluator  # it loads the compiler

        evaluator = LearnedEvaluator(log, settings, stage(progress, 0, len(jobs) + 1))
    else:
        evaluator = FixedEvaluator(log, policies, fixed, settings, stage(progress, 0, len(jobs) + 1))
    found = {job: evaluator.estimate(*job, stage(progress, done, len(jobs) + 1)) for done, job in enumerate(jobs, 1)}

    def divided(policy: Policy) -> Estimate:
        parts = []
        for label, share, starts in segments:
            own, base = found[policy, starts], found[logged, starts]
            parts.append(
                Segment(label, share, own.value, own.interval, base.value, difference(own, base), own.uncovered)
            )
        return replace(
            unflattered(found[policy, None], policy.info),
            by=None if place is None else log.schema.names[place],
            segments=tuple(parts),
        )

    return [divided(policy) for policy in policies]
