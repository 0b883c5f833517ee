"""The rule behind `ridge="auto"`: none where none is needed, and otherwise the least that is stable and useful.

docs/ridge.md gives the reasons and the figures.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from untriad._base.arrays import Floats
from untriad.algorithms import Algorithm, Periodic, Polyak, QEvaluation
from untriad.algorithms.schedules import AUTO
from untriad.analysis.forms import form_of
from untriad.analysis.linear import System
from untriad.analysis.merit import horizon, merits, ruled_out
from untriad.analysis.verdicts import FixedPoint, Stability, evident, stability
from untriad.solvers.transitions import WeightedTransitions

_MARGIN = 0.5  # of the margin that a table has, 1 − γ
_LONGEST = 100.0  # the horizon beyond which the margin stops falling
_AMPLE = 0.1  # a margin with which runs settle quickly
_HEAVIEST = 1e3  # times the features' size: predictions are then all but 0
_STRIDE = 4.0
_DESCENTS = 24
_CLOSEST = 0.01  # of the edge of stability: the nearest that a candidate comes to it
_CANDIDATES, _COSTLY_CANDIDATES = 32, 10
_CLOSE = 0.05  # of the best gain: what a wider margin or a smaller ridge may cost
_ROOM = 1.25  # in control, large weights must come back even at a ridge this many times smaller
_PACES = (0.1, 0.03, 0.01)  # β/(α·E‖x‖²), as the automatic target rate falls from its cap
_RATE_PACES = (0.1, 1.0, 10.0)  # the same for the automatic step of the reward rate
_ROUNDING = 1e-9


@dataclass(frozen=True)
class RidgeChoice:
    ridge: float
    reason: str  # one plain sentence


@dataclass(frozen=True, eq=False)
class _Candidate:
    ridge: float
    margin: float
    point: FixedPoint


def choose_ridge(transitions: WeightedTransitions, algorithm: Algorithm) -> RidgeChoice:
    """The ridge for `algorithm` with its own target network, whatever `algorithm.ridge` says."""
    table = transitions.tabular and form_of(transitions, algorithm).paper
    proof = "each row has a weight of its own" if table else evident(transitions, algorithm, 0.0)
    if proof:
        return RidgeChoice(0.0, f"No ridge is needed: {proof}.")
    fault = _fault(stability(transitions, algorithm, 0.0))
    if fault is None:
        return RidgeChoice(0.0, "No ridge is needed: the update is stable without one.")
    heaviest = _HEAVIEST * _size(transitions)
    for candidate in _best_first(transitions, algorithm, _candidates(transitions, algorithm, heaviest)):
        if _returns(transitions, algorithm, candidate.ridge):
            outcome = f"{candidate.ridge:.3g} is stable with a margin, and promises the least error"
            return RidgeChoice(candidate.ridge, f"Without a ridge {fault}; {outcome}.")
    return RidgeChoice(heaviest, f"Without a ridge {fault}; only one that shrinks the values to about 0 is safe.")


def _fault(plain: Stability) -> str | None:
    """What goes wrong without a ridge, if anything does."""
    transitions, algorithm = plain.transitions, plain.algorithm
    if not plain.stable:
        if plain.diverges:
            return "the weights diverge"
        # A behavior that follows the weights chatters as a matter of course, and so does a greedy gradient method.
        if transitions.behavior is None and (plain.paper or not algorithm.gradient):
            return "the weights never settle"
    if algorithm.gradient:
        return None
    if plain.stable and not holds_at_pace(transitions, algorithm, plain.outcome.system, 0.0):
        return "the weights diverge at the pace at which the run moves"
    if plain.fixed_point is not None and ruled_out(transitions, algorithm, plain.fixed_point) and not _on_policy(plain):
        return "the values settle far outside the range that the rewards allow"
    return "large weights run away" if plain.runs_away else None


def _on_policy(plain: Stability) -> bool:
    """Whether bootstrapping contracts as it does on-policy. Poor values are then the features' fault."""
    system = plain.outcome.system
    if system is None:
        return False
    return System(system.moments, QEvaluation()).contraction(0.0) <= plain.transitions.discount + 1e-9


def _size(transitions: WeightedTransitions) -> float:
    """A bound on the norms of C and N under any policy, in units of ridge."""
    scales = np.ones(transitions.n_features) if transitions.ridge_scales is None else transitions.ridge_scales

    def squares(matrix: Floats) -> Floats:
        dense = isinstance(matrix, np.ndarray)
        return np.einsum("ij,ij,j->i", matrix, matrix, 1 / scales) if dense else (matrix * matrix) @ (1 / scales)

    here = transitions.shares @ squares(transitions.features)
    longest = squares(transitions.next_features).reshape(-1, transitions.n_actions).max(axis=1)
    return float(max(here, np.sqrt(here) * np.sqrt(transitions.arrivals(transitions.shares) @ longest))) or 1.0


def _candidates(transitions: WeightedTransitions, algorithm: Algorithm, heaviest: float) -> list[_Candidate]:
    """Ridges with a margin, in rising order. They crowd at the edge of stability, where the answer changes fastest."""
    least_margin = _MARGIN / min(horizon(transitions), _LONGEST)

    def tried(ridge: float) -> _Candidate | None:
        found = _candidate(stability(transitions, algorithm, ridge))
        return found if found is not None and found.margin >= least_margin else None

    # Stability is not monotone in the ridge, so come down from above, and try each candidate for itself.
    edge = heaviest / _STRIDE**3
    for _ in range(_DESCENTS):
        if not tried(edge / _STRIDE):
            break
        edge /= _STRIDE
    stride = _STRIDE
    while stride > 1 + 2 * _CLOSEST:
        stride **= 0.5
        if tried(edge / stride):
            edge /= stride
    count = _CANDIDATES if stability(transitions, algorithm, edge).dense else _COSTLY_CANDIDATES
    ridges = edge + np.append(0, np.geomspace(_CLOSEST * edge, heaviest, count))
    return [found for ridge in ridges.tolist() if (found := tried(ridge))]


def _candidate(judged: Stability) -> _Candidate | None:
    """The fixed point and its margin, if it has any. In control that is local, which spares following the path."""
    algorithm, ridge = judged.algorithm, judged.ridge
    if judged.dense and algorithm.control:
        found = judged.flow.solve(judged.flow.start * 0)
        if found is None or found.point is None:
            return None
        point, margin = FixedPoint.of(found.point, algorithm), found.margin
        system: System | None = judged.flow.motion(found.point).system
    elif judged.fixed_point is None:
        return None
    else:
        point, margin, system = judged.fixed_point, judged.margin, judged.outcome.system
    if algorithm.target is None:  # this margin has the units of a ridge
        margin /= ridge
    if algorithm.gradient or system is None or margin <= 0:
        return _Candidate(ridge, margin, point)
    if not holds_at_pace(judged.transitions, algorithm, system, ridge) or (rates := system.rates(ridge)) is None:
        return None
    if algorithm.target is None:
        margin = rates.target
    if not algorithm.differential:  # early in a run the target is not yet slow, so w needs a margin of its own
        margin = min(margin, rates.weights / rates.features)
    return _Candidate(ridge, margin, point)


def _best_first(
    transitions: WeightedTransitions, algorithm: Algorithm, candidates: list[_Candidate]
) -> Iterator[_Candidate]:
    """The best candidate, then the best of the clearly heavier ones, and so on."""
    if not candidates:
        return
    scores, slack = merits(transitions, algorithm, [each.point for each in candidates])
    left = list(zip(candidates, scores, strict=True))
    while left:
        best = max(score for _, score in left)
        good = [each for each, score in left if score >= best - slack - _CLOSE * abs(best)]
        chosen = max(good, key=lambda each: (min(each.margin, _AMPLE), -each.ridge))
        yield chosen
        left = [(each, score) for each, score in left if each.ridge > _ROOM * chosen.ridge]


def _returns(transitions: WeightedTransitions, algorithm: Algorithm, ridge: float) -> bool:
    """Whether a run of control settles, and comes back from large weights with room to spare."""
    if not algorithm.control:
        return True
    judged = stability(transitions, algorithm, ridge)
    if not judged.stable:
        return False
    kinds = [algorithm, replace(algorithm, target=None)] if keeps_up(algorithm) else [algorithm]
    return not any(stability(transitions, kind, ridge / _ROOM).runs_away for kind in kinds)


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
