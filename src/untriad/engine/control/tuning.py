"""The step sizes, target rate and radii in force at a step. docs/settings.md gives the reasons in full.

Automatic values rest on the size of the features and rewards, the horizon, and the steps taken so far. They
never rest on the steps to come, so a run that is continued equals one that was longer from the start.
"""

import math

from untriad._base.arrays import Floats
from untriad.engine.cpu.binding import inline
from untriad.engine.cpu.lanes import rarely
from untriad.engine.state import Run

_LARGEST_STEP = 0.5  # of the way to the goal, on a row of average size
_NOISE = 0.5
_PASSES = 8.0  # time constants of the slowest direction that the steps so far should span
_GRADIENT = 4.0
_SWEEPS = 10.0  # the target's error falls as this power of time
_TIMESCALES = 0.1  # the most that the target rate may be of the step
_ROOM = 1e4  # of the inner ball over the weights that the rewards call for
_OUTER = 1.01


@inline
def _scheduled(schedule: Floats, steps: int) -> float:
    start, power, delay = schedule[0], schedule[1], schedule[2]
    return start if power == 0.0 else start / (1.0 + steps / delay) ** power


@inline
def tune(run: Run) -> None:
    rarely()
    time = run.steps + 1.0
    share = max(_NOISE * math.sqrt(run.size * run.horizon / time), _PASSES * run.spread * run.horizon / time)
    share = min(share, _LARGEST_STEP)
    if run.gradient:  # their noise feeds on itself, so the sum of squared steps must stay small
        share = min(_GRADIENT * math.sqrt(run.size / time), _LARGEST_STEP / 2.0) / run.caution
    sweep_rate = _SWEEPS * run.horizon / time
    if run.averaged:
        decay = 0.0 if run.norm_penalty else run.ridge
        # No single row may overshoot its goal, however heavy the features' tails.
        slowness = max((run.mean_size + decay) / share, run.peak_size + decay)
        run.step_size = 1.0 / slowness if run.peak_size > 0.0 else 0.0
        run.rate_step_size = share if run.gradient else min(share, sweep_rate / _TIMESCALES)
    else:
        run.step_size = run.rate_step_size = _scheduled(run.given_step_size, run.last_tick)
    if not math.isnan(run.rate_ratio):
        run.rate_step_size = run.rate_ratio * run.step_size
    if math.isnan(run.given_target_rate[0]):
        # A raised ridge shrinks the steps, and θ must still keep up with what it does to w.
        speed = run.step_size * (run.mean_size + (run.ridge if run.raised_at > 0 else 0.0))
        run.target_rate = min(sweep_rate, _TIMESCALES * min(speed, 1.0))
    else:
        run.target_rate = _scheduled(run.given_target_rate, run.last_tick)
    _choose_radii(run)
    # Worked out here, to spare every step.
    run.keep, run.shrink = 1.0 - run.target_rate, 1.0 - run.step_size * run.ridge
    run.inner_square = run.inner_radius * run.inner_radius


@inline
def _choose_radii(run: Run) -> None:
    values = run.peak_reward * run.horizon
    weights = values * math.sqrt(max(run.size, run.spread) / run.mean_size) if run.mean_size > 0.0 else 0.0
    wanted = _ROOM * (weights + run.peak_reward + run.initial_norm)
    wanted = wanted if wanted > 0.0 else 1.0
    # A ball never shrinks, so θ never leaves the outer one.
    if math.isnan(run.given_inner_radius):
        run.inner_radius = max(run.inner_radius, wanted)
        if run.given_outer_radius < math.inf:
            run.inner_radius = run.given_outer_radius / _OUTER
    if math.isnan(run.given_outer_radius):
        inside = run.inner_radius if run.inner_radius < math.inf else wanted
        run.outer_radius = max(run.outer_radius, _OUTER * max(inside, run.initial_norm))
