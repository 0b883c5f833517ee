"""`analyze`: what an algorithm will do on a finite problem, without running it."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsmr

from untriad._base.errors import InputError
from untriad.algorithms import AUTO, Algorithm, make_algorithm
from untriad.analysis import measures
from untriad.analysis.cautions import cautions
from untriad.analysis.linear import MOST_DENSE
from untriad.analysis.ranges import demand, unstable_ranges
from untriad.analysis.report import Analysis, ErrorParts, Solution
from untriad.analysis.ridge import choose_ridge
from untriad.analysis.verdicts import FixedPoint, Stability, fixed_point, stability
from untriad.problems import Problem, load_problem, true_values
from untriad.solvers.transitions import dense, from_problem


def analyze(problem: Any, algorithm: Algorithm | str) -> Analysis:
    """Whether `algorithm` converges on `problem`, to what, and at which ridges it would not.

    problem: a `Problem`, a built-in name, or the path of a problem file.
    """
    problem, algorithm = load_problem(problem), make_algorithm(algorithm)
    if algorithm.penalty == "norm" and algorithm.ridge != 0:
        raise InputError(
            "The norm penalty is not linear in the weights, so it has no exact analysis. "
            "Analyze the ridge penalty, or simulate this one."
        )
    transitions = from_problem(problem, algorithm)
    choice = choose_ridge(transitions, algorithm) if algorithm.ridge == AUTO else None
    found = stability(transitions, algorithm, float(algorithm.ridge) if choice is None else choice.ridge)
    found.require_decided()
    point = found.fixed_point
    solution = None if point is None else Solution.of(problem, algorithm, point, stable=found.stable)
    return Analysis(
        problem=problem,
        algorithm=algorithm,
        stability=found,
        ridge_reason=None if choice is None else choice.reason,
        solution=solution,
        other_solutions=_others(problem, found),
        true_value=true_values(problem, algorithm).value,
        error_parts=None if solution is None else _split(problem, found, solution.error),
        unstable_ridges=unstable_ranges(transitions, algorithm),
        theorem=demand(transitions, algorithm),
        cautions=cautions(problem, found),
    )


def _others(problem: Problem, found: Stability) -> list[Solution]:
    algorithm = found.algorithm
    if not algorithm.control or not found.dense or found.proof:
        return []
    features, own = found.transitions.features, found.fixed_point
    others, seen = [], [] if own is None else [features @ own.weights]
    for each in found.flow.fixed_points():
        assert each.point is not None
        point = FixedPoint.of(each.point, algorithm)
        predictions = features @ point.weights
        spread = np.ptp if algorithm.differential else np.linalg.norm
        if all(spread(predictions - known) > 1e-6 * (1 + np.linalg.norm(known)) for known in seen):
            seen.append(predictions)
            others.append(Solution.of(problem, algorithm, point, stable=each.margin > 0))
    return others


def _split(problem: Problem, found: Stability, error: float) -> ErrorParts | None:
    algorithm = found.algorithm
    least = 0.0 if problem.tabular else _least_error(problem, algorithm)
    if least is None:
        return None
    if found.ridge == 0:
        return ErrorParts(min(least, error), max(error - least, 0.0), 0.0)
    plain = fixed_point(found.transitions, algorithm, 0.0)
    if plain is None:
        return ErrorParts(least, None, None)
    unpenalised = float(measures.errors(problem, algorithm, plain.estimate[None])[0])
    return ErrorParts(min(least, unpenalised), max(unpenalised - least, 0.0), error - unpenalised)


def _least_error(problem: Problem, algorithm: Algorithm) -> float | None:
    """The error of the least-squares fit to the true values. None if the iteration does not find it."""
    truth, live = measures.truth_of(problem, algorithm)
    features = problem.feature_matrix(algorithm)[live]

    def centred(values: Any) -> Any:
        return values - values.mean(axis=0) if algorithm.differential else values

    if features.shape[1] <= MOST_DENSE and features.shape[0] * features.shape[1] <= 2**24:
        weights = np.linalg.lstsq(centred(dense(features)), centred(truth[live]))[0]
    else:
        operator = LinearOperator(
            features.shape, lambda w: centred(features @ w), lambda values: centred(values) @ features, dtype=float
        )
        weights, stop, *_ = lsmr(operator, centred(truth[live]), atol=1e-12, btol=1e-12, conlim=0, maxiter=5000)
        if stop >= 6:  # too ill-conditioned, or out of steps
            return None
    return float(measures.errors(problem, algorithm, np.append(weights, 0.0)[None])[0])
