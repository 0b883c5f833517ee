"""`expected_path` and `target_flow`: what `simulate` would show without noise."""

import math
from typing import Any

import numpy as np
from numpy.linalg import norm

from untriad._base.arrays import Floats
from untriad._base.errors import InputError, number, whole
from untriad.algorithms import Algorithm, Periodic, Polyak, make_algorithm
from untriad.analysis.linear import MOST_DENSE
from untriad.engine.control.monitor import tick
from untriad.engine.control.tuning import configure, tune
from untriad.engine.cpu.binding import lazily
from untriad.engine.state import BLOWN_UP
from untriad.experiments.simulation.dynamics import ExpectedUpdate, TargetField, project
from untriad.experiments.simulation.experiment import Experiment
from untriad.experiments.simulation.paths import ExpectedPath, TargetFlow
from untriad.experiments.simulation.runner import MAX_NUMBERS
from untriad.problems import load_problem
from untriad.solvers.transitions import from_problem

MAX_STEPS = 10**8
MAX_DURATION = 1e4
_TIME_STEP = 0.05


def expected_path(
    problem: Any, algorithm: Algorithm | str, *, steps: int = 10_000, record_every: int | None = None
) -> ExpectedPath:
    """The path on which each step is the mean update under the behavior's long-run distribution.

    The settings are those that `simulate` would use at each step, but the iterates are never averaged.
    record_every: steps between the points that are kept; a hundredth of the path by default.
    """
    experiment = Experiment(load_problem(problem), make_algorithm(algorithm))
    algorithm, steps = experiment.algorithm, whole("steps", steps, high=MAX_STEPS)
    every = -(-steps // 100) if record_every is None else whole("record_every", record_every)
    path = _room(steps // every + 1 + (steps % every > 0), experiment, "use a larger record_every")
    update, settings = ExpectedUpdate(from_problem(experiment.problem, algorithm), algorithm), _Settings(experiment)
    network, main, aux = algorithm.target, np.append(experiment.initial, 0.0), np.zeros(len(experiment.initial) + 1)
    target = project(main, settings.outer)
    with np.errstate(over="ignore", invalid="ignore"):
        for step in range(steps + 1):
            if not main @ main < BLOWN_UP:
                break
            if step % every == 0 or step == steps:
                path[:, -(-step // every)] = main, target, aux
            settings.reach(step)
            change, aux_change = update(main, target, aux)
            weights = main[:-1]
            change[:-1] -= settings.ridge / ((norm(weights) or 1.0) if algorithm.penalty == "norm" else 1.0) * weights
            if isinstance(network, Polyak):
                target = project(target + settings.rate * (project(main, settings.inner) - target), settings.outer)
            main, aux = main + settings.step_sizes * change, aux + settings.aux_step_sizes * aux_change
            if network is None or (isinstance(network, Periodic) and (step + 1) % network.every == 0):
                target = main
    return ExpectedPath(
        problem=experiment.problem,
        algorithm=algorithm,
        ridge=settings.ridge,
        recorded_steps=np.append(np.arange(0, steps, every), steps),
        weights=path[0, :, :-1],
        target_weights=path[1, :, :-1],
        aux_weights=path[2, :, :-1] if path[2].any(where=~np.isnan(path[2])) else None,
        reward_rates=path[0, :, -1] if algorithm.differential else None,
        target_reward_rates=path[1, :, -1] if algorithm.differential else None,
        errors=_errors(experiment, path[0]),
    )


def target_flow(problem: Any, algorithm: Algorithm | str, *, duration: float = 50.0) -> TargetFlow:
    """The limit of a slow Polyak target: `θ̇ = Γ₂(w*(θ)) − θ + ζ`, with the algorithm's ridge and radii.

    duration: in units of 1/(target rate) steps.
    """
    experiment = Experiment(load_problem(problem), make_algorithm(algorithm))
    algorithm, duration = experiment.algorithm, number("duration", duration, high=MAX_DURATION, above=True)
    if not isinstance(algorithm.target, Polyak) or algorithm.penalty != "ridge":
        raise InputError("target_flow needs a Polyak target and the ridge penalty. expected_path takes any.")
    if (size := len(experiment.initial)) > MOST_DENSE:
        raise InputError(f"target_flow takes up to {MOST_DENSE} features, not {size:,}. expected_path takes any.")
    times = np.linspace(0, duration, max(math.ceil(duration / _TIME_STEP), 200) + 1)
    path, settings = _room(len(times), experiment, "use a shorter duration"), _Settings(experiment)
    transitions = from_problem(experiment.problem, algorithm)
    field = TargetField(transitions, algorithm, settings.ridge, settings.inner, settings.outer)
    target = project(np.append(experiment.initial, 0.0), settings.outer)
    for index in range(len(times)):
        if not target @ target < BLOWN_UP:
            break
        goal, reflection, _ = field.terms(target)
        path[:, index] = goal, target, reflection
        target = field.advance(target, times[1])
    return TargetFlow(
        problem=experiment.problem,
        algorithm=algorithm,
        ridge=settings.ridge,
        times=times,
        weights=path[0, :, :-1],
        target_weights=path[1, :, :-1],
        reward_rates=path[0, :, -1] if algorithm.differential else None,
        target_reward_rates=path[1, :, -1] if algorithm.differential else None,
        reflections=path[2] if algorithm.differential else path[2, :, :-1],
        errors=_errors(experiment, path[0]),
    )


class _Settings:
    """The step sizes, ridge and radii in force, from the engine's own tuning."""

    def __init__(self, experiment: Experiment) -> None:
        self._algorithm = algorithm = experiment.algorithm
        self._runs = configure(algorithm, experiment.discount, experiment.initial, experiment.scales(algorithm))[None]
        self._due = 0
        self.step_sizes, self.aux_step_sizes = np.empty((2, len(experiment.initial) + 1))
        self.reach(0)

    def reach(self, step: int) -> None:
        if step == self._due:
            self._runs["steps"] = step
            _retune(self._runs)
            self._due, tuned = int(self._runs["next_tick"][0]), self._runs["tuned"][0]
            self.ridge, self.rate = float(tuned["ridge"]), float(tuned["target_rate"])
            self.inner, self.outer = float(tuned["inner_radius"]), float(tuned["outer_radius"])
            self.step_sizes[:-1], self.step_sizes[-1] = tuned["step_size"], tuned["rate_step_size"]
            self.aux_step_sizes[:] = self.step_sizes
            own = self._algorithm.ask(step_size=tuned["step_size"], rate_step_size=tuned["rate_step_size"])
            if not math.isnan(own.aux_step_size):
                self.aux_step_sizes[:-1] = own.aux_step_size
            if not math.isnan(own.rate_step_size):
                self.step_sizes[-1] = own.rate_step_size


@lazily
def _retune(runs: Any) -> None:
    tick(runs[0])
    tune(runs[0])


def _room(points: int, experiment: Experiment, remedy: str) -> Floats:
    """For three stacked vectors at each point. What a path does not reach stays NaN."""
    shape = (3, points, len(experiment.initial) + 1)
    if points * max(3 * shape[2], len(experiment.shares)) > MAX_NUMBERS:
        raise InputError(f"The path would hold over {MAX_NUMBERS:,} numbers: {remedy}.")
    return np.full(shape, np.nan)


def _errors(experiment: Experiment, estimates: Floats) -> Floats:
    errors = experiment.errors(estimates)
    return np.where(np.isnan(errors), np.inf, errors)
