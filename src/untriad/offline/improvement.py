"""`learn`."""

from dataclasses import replace
from typing import Any

import numpy as np

from untriad._base.status import Status
from untriad.algorithms import Algorithm
from untriad.algorithms.schedules import AUTO, Auto
from untriad.logs import read_log
from untriad.offline.batch import Fit, greedy_under, improve
from untriad.offline.models import LearnedModel, model_of
from untriad.offline.parts import Part
from untriad.offline.ridge import fault
from untriad.offline.seam import Progress
from untriad.offline.settings import Settings, checked
from untriad.offline.shrinkage import PILOT, for_policy
from untriad.offline.study import FOLDS, Study
from untriad.offline.valuing import Valuation, value_of, with_ridge

_LIGHTER = 100  # than the pilot's ridge: the least that is tried at another shrinkage


def learn(
    log: Any,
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
) -> LearnedModel:
    """The greedy policy that the whole log suggests. `model.estimate` is its value, from held-out episodes.

    The options are those of `evaluate`. `algorithm` is a `QLearning` or a `DifferentialQLearning`.
    """
    settings = checked(True, discount, average_reward, solver, algorithm, ridge, shrinkage, seed)
    log = read_log(log)
    study = Study(log, None, features, settings, progress)
    part = study.pilot
    folds = _folds(study.folds)
    fit, reason = _controlled(part, settings, PILOT if settings.shrinkage is None else settings.shrinkage)
    if settings.shrinkage is None and fit.status != Status.DIVERGED and (amount := for_policy(fit, folds)) != PILOT:
        fit, reason = _controlled(part, settings, amount, fit)
    study.report(0.45)
    found = _held_out(fit, folds, study)
    weights, status = fit.weights, fit.status
    if study.solver == "stream":
        weights, _, status = study.streamed(fit)
    elif part.source is not study.source and status != Status.DIVERGED:
        whole = Part(study.source)
        fit = improve(whole, settings.algorithm, fit.shrinkage, fit.ridge, fit.weights)
        if fault(fit) and settings.ridge is None:
            fit, reason = _controlled(whole, settings, fit.shrinkage)
        weights, status = fit.weights, fit.status
    return model_of(fit.part, weights, study.estimate(found, fit, reason, status, "learned"))


def _controlled(part: Part, settings: Settings, shrinkage: float, pilot: Fit | None = None) -> tuple[Fit, str]:
    """Each fit starts from the last that converged. A `pilot` on the same rows shows which ridges are far too light."""
    start = pilot.weights if pilot is not None and pilot.status == Status.CONVERGED else None

    def fit_at(ridge: float) -> Fit:
        nonlocal start
        fit = improve(part, settings.algorithm, shrinkage, ridge, start)
        if (
            fit.status != Status.CONVERGED and start is not None and not ridge
        ):  # the start must not be what costs a ridge
            fit = improve(part, settings.algorithm, shrinkage, ridge)
        start = fit.weights if fit.status == Status.CONVERGED else None
        return fit

    return with_ridge(fit_at, settings.ridge, 0.0 if pilot is None else pilot.ridge / _LIGHTER)


def _folds(parts: list[Part]) -> list[tuple[Part, Part]]:
    """Pairs of the rows to learn from and the rows held out."""
    return [
        (Part(each.source, np.logical_not(each.groups), [other for other in parts if other is not each]), each)  # type: ignore[arg-type]
        for each in parts
    ]


def _held_out(fit: Fit, folds: list[tuple[Part, Part]], study: Study) -> Valuation:
    """The mean value of the policies that the same settings learn without each fold, on that fold."""
    settings = study.settings
    ending = all(part.finite for fold in folds for part in fold)
    if not folds or not ending or fit.status == Status.DIVERGED:
        return Valuation.unknown(fit.part.shape[1])
    judging = replace(settings, ridge=None, shrinkage=None)  # what suits control would only bias the verdict
    values = []
    for done, (seen, held_out) in enumerate(folds):
        # The fixed point does not depend on the start, so starting from the whole log's leaks nothing.
        own = improve(seen, settings.algorithm, fit.shrinkage, fit.ridge, fit.weights)
        if own.status != Status.CONVERGED:
            own, _ = _controlled(seen, replace(settings, ridge=None), fit.shrinkage)
        values.append(value_of(held_out, greedy_under(seen, own.weights), judging, study.logged, FOLDS)[0])
        study.report(0.45 + 0.05 * (done + 1))
    return Valuation.mean(values)
