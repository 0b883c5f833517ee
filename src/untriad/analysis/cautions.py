"""Where an algorithm's own settings depart from the small steps, slow target and roomy ball of the verdict."""

from dataclasses import replace
from functools import partial

import numpy as np

from untriad.algorithms import Periodic, Polyak
from untriad.analysis.forms import form_of
from untriad.analysis.verdicts import Stability, stability
from untriad.problems import Problem
from untriad.problems.markov import under

_POWERS = 400  # iterations for a spectral radius


def cautions(problem: Problem, found: Stability) -> list[str]:
    checks = (_at_given_rates, _on_long_rows, _at_decaying_steps, _in_the_ball, partial(_of_emphasis, problem))
    return [caution for check in checks if (caution := check(found))]


def _of_emphasis(problem: Problem, found: Stability) -> str | None:
    """The follow-on trace has a finite variance just if the series of `γ²E[ρ²]` along the chain converges."""
    transitions, behavior = found.transitions, problem.behavior
    if not form_of(transitions, found.algorithm).emphatic or transitions.independent:
        return None
    squares = np.divide(problem.policy_for(found.algorithm) ** 2, behavior, out=0 * behavior, where=behavior > 0)
    steps, seen = transitions.discount**2 * under(squares, problem.transitions), transitions.shares > 0
    steps, mass, logs = steps[seen][:, seen], transitions.shares[seen], []
    for _ in range(_POWERS):
        mass = mass @ steps
        if not mass.any():
            return None
        logs.append(np.log(mass.sum()))
        mass /= mass.sum()
    if np.mean(logs[_POWERS // 2 :]) <= 0:
        return None
    return "The emphasis has infinite variance here, so a run may stray far from the expected update."


def _at_given_rates(found: Stability) -> str | None:
    growth = _growth(found)
    if growth is None or (growth <= 1 + 1e-12) == found.stable:
        return None
    if found.stable:
        return "With these settings a run diverges all the same: the step is too large, or the target is too fast."
    return "With these settings the expected update is stable all the same, as the target keeps close to the weights."


def _growth(found: Stability) -> float | None:
    """The spectral radius of the expected update at constant rates, if those are given."""
    algorithm, step, target = found.algorithm, found.algorithm.step_size, found.algorithm.target
    if not isinstance(step, int | float) or not found.dense or (algorithm.gradient and found.paper):
        return None
    system = found.outcome.system
    if system is None or found.eigenvalue is None:
        return None
    held, cross = system.stepping(found.ridge)
    one = np.eye(len(held))
    kept, fed = one - step * held, step * cross
    if target is None:
        update = kept + fed
    elif isinstance(target, Periodic):
        with np.errstate(all="ignore"):
            period = np.linalg.matrix_power(np.block([[kept, fed], [0 * one, one]]), target.every)
            update = period[: len(one), : len(one)] + period[: len(one), len(one) :]
    elif isinstance(target.rate, int | float):
        update = np.block([[kept, fed], [target.rate * one, (1 - target.rate) * one]])
    else:
        return None
    return float(np.abs(np.linalg.eigvals(update)).max(initial=0)) if np.isfinite(update).all() else np.inf


def _on_long_rows(found: Stability) -> str | None:
    step, transitions = found.algorithm.step_size, found.transitions
    if not isinstance(step, int | float) or not found.stable:
        return None
    longest = (transitions.features * transitions.features).sum(axis=1)[transitions.shares > 0].max()
    if step * longest <= 2:
        return None
    return f"A step above {2 / longest:.3g} overshoots on the longest row of features, so noise may make a run diverge."


def _at_decaying_steps(found: Stability) -> str | None:
    algorithm = found.algorithm
    if not isinstance(algorithm.target, Periodic) or isinstance(algorithm.step_size, int | float) or not found.stable:
        return None
    if stability(found.transitions, replace(algorithm, target=None), found.ridge).stable:
        return None
    return "As the steps decay, a fixed period comes to act as no target network, and that is unstable here."


def _in_the_ball(found: Stability) -> str | None:
    target, point = found.algorithm.target, found.fixed_point
    if not isinstance(target, Polyak) or point is None or not found.stable:
        return None
    radii = [each for each in (target.inner_radius, target.outer_radius) if isinstance(each, int | float)]
    if not radii:
        return None
    estimate = point.estimate[: len(found.transitions.start(found.algorithm))]
    if found.dense and found.outcome.system is not None:  # trimming what the features cannot see is harmless
        estimate = estimate @ found.outcome.system.basis
    size = np.linalg.norm(estimate)
    if size <= min(radii):
        return None
    return f"The fixed point has norm {size:.4g}, so the ball of radius {min(radii):g} holds a run back from it."
