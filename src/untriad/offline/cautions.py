"""What a reader should know before trusting an estimate, gravest first."""

import math
from collections.abc import Iterator

from untriad._base.status import Status
from untriad.offline.parts import Part
from untriad.offline.result import POORLY_COVERED, Estimate
from untriad.offline.settings import Settings

_CLEAR = 4.0  # standard errors


def cautions(estimate: Estimate, fitted: float, logged: float, part: Part, settings: Settings) -> Iterator[str]:
    """`fitted` is the value before it was held to the range that the rewards allow.

    `logged` is the logged policy's value as the same features see it.
    """
    task, source = part.task, part.source
    if estimate.status == Status.DIVERGED:
        cure = "Try other features, or leave the algorithm's settings at auto."
        yield "The run diverged, so there is no value. " + (cure if settings.ridge is None else "Use ridge auto.")
    if estimate.uncovered > POORLY_COVERED:
        yield (
            f"The log does not cover this policy: {estimate.uncovered:.1%} of its decisions fall on actions that the "
            "log never took in such a state. Their worth is a guess, so the truth may lie outside the interval."
        )
    if estimate.status == Status.UNSETTLED:
        yield "The run is unsettled: the values were still moving when it stopped."
    if math.isnan(fitted) and estimate.status != Status.DIVERGED:
        yield "The log is too short to value the learned policy on rows that it was not learned from."
    if abs(fitted - estimate.value) > 1e-6 * max(map(abs, task.bounds)):
        yield "The fit left the range that the rewards allow, so the value is the end of that range. Distrust it."
    yield from source.log.warnings
    width = estimate.interval[1] - estimate.interval[0]
    if source.share == 1 and abs(logged - estimate.logged_value) > max(width / 2, _CLEAR * task.observed_error):
        yield (
            f"The fit values the logged policy at {logged:.4g}, but it earned {estimate.logged_value:.4g}. So the "
            "state or the features miss something, such as the time that is left, and this value may be off as far."
        )
    if estimate.ridge > 0:
        yield "The ridge draws the value toward that of the logged policy. The interval does not cover that bias."
    if task.spread == 0 and (task.margin == 1 or task.ending == 0 or task.bounds[0] == task.bounds[1]):
        yield "Every reward in the log is the same, so it cannot show what other rewards a policy might meet."
    if source.share < 1:
        yield f"The settings and the interval come from a random {source.share:.1%} of the log, which widens it."
    if source.leading is not None:
        yield f"The settings and the interval come from a fit to the {len(source.leading) - 1} most used features."
    if estimate.solver == "batch" and settings.stepwise:
        yield "The batch solver takes no steps, so step sizes, target rates and radii had no effect."
