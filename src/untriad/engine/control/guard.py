"""The automatic ridge of a run that is under way: it rises when the run shows that it must.

The first alarm needs proof: predictions beyond what any table, or any on-policy run, could reach. After that the
problem is known to be dangerous, and the ridge also rises while the predictions fit the Bellman equation worse than
zeros would. docs/ridge.md has the reasons and the figures.
"""

import math

from untriad.engine.control import monitor
from untriad.engine.cpu.binding import inline
from untriad.engine.cpu.lanes import rarely
from untriad.engine.state import Run, Step

_FIRST_RIDGE = 0.1  # of the features' curvature along the weights that ran away
_SETBACK = 0.25  # of the reachable predictions: where weights that ran away are put
_MISFIT = 1.1
_FEWEST = 200.0  # steps over which a misfit is judged
_SMALL_STEP = 0.01  # below this share, a gradient method's growth is not blamed on its steps


@inline
def watch(run: Run) -> float:
    """Raise the ridge if need be, and return the factor by which all weights must be scaled back, or 0 for no alarm."""
    rarely()
    level, reachable = monitor.level(run, 0, 1), monitor.reachable(run)
    if run.analysed:  # the ridge is known to be stable, so growth is a passing one unless it is absurd
        run.growing, ran_away = False, level > monitor.ABSURD * reachable / 10.0
    else:
        # One outlying row must not pass for the rule.
        typical = run.steps * run.mean_size > 16.0 * run.peak_size or level > monitor.ABSURD * reachable
        run.growing, ran_away = False, run.growing and typical
    if not (ran_away or _misfit(run)):
        return 0.0
    if ran_away and run.gradient and run.averaged and run.step_size * run.mean_size > _SMALL_STEP:
        run.caution *= 2.0
    else:
        ridge = max(
            2.0 * run.ridge, _FIRST_RIDGE * level * level / run.square if ran_away and run.square > 0.0 else 0.0
        )
        # Past these, the ridge outweighs every row, or would itself make the steps overshoot.
        if not run.ridge_rises or ridge > (100.0 * run.peak_size if run.averaged else 0.5 / run.step_size):
            run.growing = ran_away
            return 0.0
        run.ridge, run.raised_at = ridge, run.steps
    latest = max(level, math.sqrt(run.latest_energy))
    monitor.forget(run)
    _begin_judging(run)
    return min(1.0, _SETBACK * reachable / latest) if ran_away else 1.0


@inline
def record(run: Run, step: Step, value: float, next_value: float) -> None:
    """Take note of one step, once the ridge has been raised."""
    surplus = step.reward - run.target_reward_rate
    run.misfit += step.rho * (surplus + step.discount * next_value - value) ** 2
    run.baseline += step.rho * surplus**2
    run.paid += step.rho * step.reward
    run.ended += step.rho * (1.0 - step.discount)
    run.predicted += value
    run.predicted_square += value * value


@inline
def _begin_judging(run: Run) -> None:
    run.misfit = run.baseline = run.paid = run.ended = run.predicted = run.predicted_square = 0.0
    run.judged_at = run.steps


@inline
def _misfit(run: Run) -> bool:
    if run.raised_at == 0 or run.steps - run.judged_at < max(_FEWEST, 0.2 * run.steps):
        return False
    # Large steps add noise of their own, and with no rewards at all any fit would be worse than zeros.
    allowed = (_MISFIT + run.step_size * run.mean_size) * run.baseline
    # Predictions that fall short of the values also misfit, yet beat zeros if ⟨v̂, v⟩ > ‖v̂‖² at the rewards' level.
    helpful = run.ended > 0.0 and run.predicted * run.paid / run.ended > run.predicted_square
    worse = run.baseline > 0.0 and run.misfit > allowed and not helpful
    _begin_judging(run)
    return worse
