"""The ridge for a log: none if the update converges to possible values, and otherwise the least that is safe."""

import itertools
import math
from collections.abc import Callable
from functools import lru_cache

from untriad._base.status import Status
from untriad.offline.batch import Fit

_STRIDE = 4.0
_HEAVIEST = 64.0  # times the features' mean square length: little but the constant is then left
_LIGHTEST = 0.01  # observations: a smaller ridge does no more than the shrinkage has done
_MARGIN = 0.5  # of the margin that a table has
_AVERAGE_MARGIN = 0.005
_SLACK = 0.1  # of the range that the rewards allow: what poor features may overshoot by


def fault(fit: Fit) -> str | None:
    """What is wrong with a fit that a ridge could cure."""
    if fit.status != Status.CONVERGED:
        return "the weights diverge" if fit.status == Status.DIVERGED else "the weights never settle"
    task = fit.part.task
    low, high = task.bounds
    slack = _SLACK * (high - low) + 1e-9 * max(abs(low), abs(high))
    possible = all(low - slack <= each <= high + slack for each in (fit.value, fit.part.level(fit.weights)))
    if not task.average:  # differential values have no bounds
        possible &= fit.part.spread(fit.weights) <= (high - low) / 2 + slack
    bootstraps = task.margin < 1
    return "the values settle outside the range that the rewards allow" if bootstraps and not possible else None


def steadied(fit_at: Callable[[float], Fit], least: float = 0.0) -> tuple[Fit, str]:
    """The fit at the chosen ridge, and the reason for it.

    Stability is not monotone in the ridge, and just past its edge the answer is huge. So the choice is the second of
    two sound rungs in a row. Rungs below `least` are not tried.
    """
    fit = fit_at(0.0)
    if (wrong := fault(fit)) is None:
        return fit, "No ridge is needed: the update is stable without one."
    source, task = fit.part.source, fit.part.task
    least_margin = _AVERAGE_MARGIN if task.average else _MARGIN * task.margin
    heaviest = _HEAVIEST * source.entries * float(source.sizes.mean())
    rungs = math.ceil(math.log(_HEAVIEST * source.entries * fit.part.n_rows / _LIGHTEST, _STRIDE))
    ridges = [each for rung in range(rungs, -1, -1) if (each := heaviest / _STRIDE**rung) >= least]
    known = lru_cache(3)(fit_at)
    failed: set[float] = set()

    def sound(ridge: float) -> bool:
        return fault(known(ridge)) is None and known(ridge).margin >= least_margin

    # The heavier goes first: if it fails, it rules out two pairs at the cost of one fit.
    for lighter, heavier in itertools.pairwise(ridges):
        if lighter not in failed:
            if not sound(heavier):
                failed.add(heavier)
            elif sound(lighter):
                return known(heavier), f"Without a ridge {wrong}; {heavier:.3g} is stable with a margin."
    return known(heaviest), f"Without a ridge {wrong}; only one that leaves little but the log's mean value is safe."
