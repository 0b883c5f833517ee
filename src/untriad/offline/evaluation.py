"""`evaluate`."""

from typing import Any

from untriad._base.interrupts import Progress
from untriad.algorithms import Algorithm
from untriad.algorithms.schedules import AUTO, Auto
from untriad.logs import read_log
from untriad.offline.estimator import Estimator
from untriad.offline.result import Estimate
from untriad.offline.settings import checked
from untriad.offline.statistics import given
from untriad.offline.valuing import value_of
from untriad.policies.logged import policy_for_log


def evaluate(
    log: Any,
    policy: Any,
    *,
    discount: float | None = None,
    average_reward: bool = False,
    features: Any = AUTO,
    solver: str = AUTO,
    algorithm: Algorithm | str | None = None,
    ridge: float | Auto = AUTO,
    shrinkage: float | Auto = AUTO,
    seed: int = 0,
    progress: Progress | None = None,
) -> Estimate:
    """What `policy` would earn, with a 95% interval and how much of it the log covers.

    `log` is anything that `read_log` takes. `policy` is "uniform", "logged", a model, a table or a function of states.
    Give a `discount` from 0 to 1, or `average_reward=True`. `features` is a kind, a function or a transformer.
    `algorithm` is a `QEvaluation` or a `DifferentialQEvaluation`. `shrinkage` is in observations.
    """
    settings = checked(False, discount, average_reward, solver, algorithm, ridge, shrinkage, seed)
    log = read_log(log).suited_to(features)
    if (fixed := settings.features_for(features, log)) is None:
        from untriad.offline.learned.answers import evaluate_learned  # it loads the compiler

        return evaluate_learned(log.as_quantities(), policy_for_log(policy, log.as_quantities()), settings, progress)
    chosen = policy_for_log(policy, log)
    estimator = Estimator(log, chosen, fixed, settings, progress)
    found, fit = value_of(estimator.pilot, given, settings, estimator.logged)
    if estimator.solver == "stream":
        fit, value = estimator.streamed(fit)
        found = found.moved(value)
    return estimator.estimate(found, fit, chosen.name, [given])
