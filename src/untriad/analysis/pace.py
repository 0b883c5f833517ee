"""Stability at the pace of a real run. The verdicts take the target to be infinitely slow, and it never is."""

import numpy as np

from untriad.algorithms import Algorithm, Periodic, Polyak
from untriad.algorithms.schedules import AUTO
from untriad.analysis.linear import System
from untriad.analysis.transitions import WeightedTransitions

_PACES = (0.1, 0.03, 0.01)  # β/(α·E‖x‖²), as the automatic target rate falls from its cap
_RATE_PACES = (0.1, 1.0, 10.0)  # the same for the automatic step of the reward rate
_ROUNDING = 1e-9


def keeps_up(algorithm: Algorithm) -> bool:
    """Whether the target network may follow the weights so closely that the run is as if it had none."""
    target = algorithm.target
    if isinstance(target, Polyak):  # automatic steps fall below any constant rate
        return isinstance(target.rate, int | float) and algorithm.step_size == AUTO
    return isinstance(target, Periodic)


def holds_at_pace(transitions: WeightedTransitions, algorithm: Algorithm, system: System | None, ridge: float) -> bool:
    """Whether the weights and their target, moving together, stay bounded. True if there is no dense `system`."""
    if system is None or not (size := float(np.trace(system.moments.gram))):
        return True
    basis = system.basis(ridge)
    step, target = algorithm.step_size, algorithm.target

    def reduced(rate_pace: float) -> tuple[np.ndarray, np.ndarray]:
        speeds = np.full(len(basis), 1 / size)
        if step == AUTO and not hasattr(algorithm, "rate_ratio"):
            speeds[transitions.n_features :] = rate_pace
        return (basis.T * speeds) @ system.held(ridge) @ basis, (basis.T * speeds) @ system.cross @ basis

    if target is None or keeps_up(algorithm):
        motions = [cross - held for held, cross in map(reduced, _RATE_PACES if algorithm.differential else [1.0])]
    else:
        assert isinstance(target, Polyak)
        given = isinstance(step, int | float) and isinstance(target.rate, int | float)
        paces = [target.rate / (step * size)] if given else _PACES  # type: ignore[operator]
        (held, cross), same = reduced(1.0), np.eye(basis.shape[1])
        fast = np.hstack([-held, cross])
        motions = [np.vstack([fast, pace * np.hstack([same, -same])]) for pace in paces]
    return bool(np.linalg.eigvals(np.array(motions)).real.max(initial=0) <= _ROUNDING)
