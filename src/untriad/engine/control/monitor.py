"""The record of a run's recent past: windows of steps, each a fifth as long as all the steps before it.

The five windows span a little more than the last half of the run. Their snapshots give the averaged
iterate, and the size of their predictions shows growth.
"""

import math

from untriad._base.returns import return_of
from untriad.engine.cpu.binding import inline
from untriad.engine.cpu.lanes import rarely
from untriad.engine.state import WINDOWS, Run

_WIDENING = 1.2
ABSURD = 1e3  # times what the rewards allow: no way back from there is trusted
_NOISE = 1.25  # room above the largest possible value
_LONGEST_TICK = 1024
_return_of = inline(return_of)


@inline
def tick(run: Run) -> None:
    """Bring the record up to date, and set the time of the next tick."""
    rarely()
    monitor, tuned = run.monitor, run.tuned
    speed = tuned.step_size * run.scales.peak_size
    monitor.sweeps += (run.steps - monitor.last_tick) * (
        min(speed, tuned.target_rate) if tuned.target_rate > 0.0 else speed
    )
    monitor.window_energy[monitor.window] += monitor.energy
    monitor.window_steps[monitor.window] += run.steps - monitor.last_tick
    monitor.latest_energy = monitor.energy / max(run.steps - monitor.last_tick, 1)
    monitor.energy, monitor.last_tick = 0.0, run.steps
    monitor.growing = _growing(run)
    if run.steps >= _WIDENING * monitor.window_start:
        monitor.window, monitor.window_start = (monitor.window + 1) % WINDOWS, run.steps
        monitor.window_energy[monitor.window] = monitor.window_steps[monitor.window] = monitor.window_snapshots[
            monitor.window
        ] = 0.0
    run.next_tick = run.steps + min(1 + run.steps // 16, _LONGEST_TICK)


@inline
def level(run: Run, newest: int, oldest: int) -> float:
    """The root-mean-square prediction over the windows of these ages."""
    energy = steps = 0.0
    for age in range(newest, oldest + 1):
        energy += run.monitor.window_energy[(run.monitor.window - age) % WINDOWS]
        steps += run.monitor.window_steps[(run.monitor.window - age) % WINDOWS]
    return math.sqrt(energy / max(steps, 1.0))


@inline
def forget(run: Run) -> None:
    """Empty the windows, which describe a run that has since been changed."""
    monitor = run.monitor
    for window in range(WINDOWS):
        monitor.window_energy[window] = monitor.window_steps[window] = monitor.window_snapshots[window] = 0.0


@inline
def reachable(run: Run) -> float:
    """A bound on the predictions of a table, or of an on-policy run, with the same rewards and initial weights."""
    bound = _return_of(_NOISE * run.scales.peak_reward, 1.0 - run.discount, 2.0 * (1.0 + run.monitor.sweeps))
    return max(bound, run.scales.peak_initial * math.sqrt(run.scales.mean_size))


@inline
def _growing(run: Run) -> bool:
    """Whether predictions are beyond that bound, and still rising."""
    bound = reachable(run)
    first, second, third, last = level(run, 4, 4), level(run, 3, 3), level(run, 2, 2), level(run, 0, 1)
    steady = first < second < third < last and last > 1.05 * first and last - third > 0.7 * (second - first)
    return last > bound and (steady or last > 2.0 * max(first, bound) or last > ABSURD * bound)
