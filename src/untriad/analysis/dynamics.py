"""An algorithm without its noise: the expected update of its rule, and the ODE of a slow target.

The weights are stacked as `[w; r̄]`, where r̄ stays 0 in the discounted algorithms.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.linalg import norm

from untriad.algorithms import Algorithm, Control
from untriad.algorithms.rule import Transition
from untriad.analysis.control import Flow
from untriad.analysis.transitions import WeightedTransitions, greedy, softmax
from untriad.engine.state import BLOWN_UP
from untriad.errors import InputError
from untriad.problems.tables import Floats

_INPUTS = (
    *("value", "target_value", "aux_value", "reward_rate", "target_reward_rate"),
    *("reward", "next_value", "next_target_value"),
)
_KNOWN = 5  # of the inputs, those that do not depend on how the step turns out
_STALE = 1e-4  # a change of the behavior's probabilities below this does not pay for a new stationary distribution
_BOUNDARY = 1 - 1e-6  # of the radius
_MOST_STEPS = 10_000  # between two points of a flow


class ExpectedUpdate:
    """The mean of a rule's update over the transitions. A rule is linear, so it is probed once for its coefficients."""

    def __init__(self, transitions: WeightedTransitions, algorithm: Algorithm) -> None:
        self.transitions, self.algorithm = transitions, algorithm
        self._rule, self._aux_decay = _coefficients(algorithm, transitions.discount)
        self._inputs = np.zeros((len(_INPUTS), len(transitions.shares)))
        self._inputs[_INPUTS.index("reward")] = transitions.rewards
        self._used = np.count_nonzero(self._rule, axis=0).tolist()
        self._moves = np.count_nonzero(self._rule, axis=1).tolist()
        self._acting: Floats | None = None
        self._shares = transitions.shares

    def __call__(self, main: Floats, target: Floats, aux: Floats) -> tuple[Floats, Floats]:
        """The changes of `main` and `aux` for a step size of 1, before the penalty."""
        transitions, inputs, features = self.transitions, self._inputs, self.transitions.features
        policy = transitions.policy_at(target[:-1], self.algorithm)
        for index, weights in enumerate((main[:-1], target[:-1], aux)):
            if self._used[index]:
                inputs[index] = features @ weights
        inputs[3], inputs[4] = main[-1], target[-1]
        for index, weights in enumerate((main[:-1], target[:-1]), start=6):
            if self._used[index]:
                values = (transitions.next_features @ weights).reshape(policy.shape)
                inputs[index] = transitions.expected((policy * values).sum(axis=1))

        along, ahead, for_aux, for_rate = self._rule @ inputs * self._shares_at(target[:-1])
        change = np.empty(len(main))
        change[:-1], change[-1] = along @ features, for_rate.sum()
        if self._moves[1]:
            change[:-1] += (transitions.arrivals(ahead)[:, None] * policy).ravel() @ transitions.next_features
        return change, for_aux @ features - self._aux_decay * aux if self._moves[2] else np.zeros(len(aux))

    def _shares_at(self, weights: Floats) -> Floats:
        transitions, algorithm = self.transitions, self.algorithm
        if transitions.behavior is not None and isinstance(algorithm, Control):
            values = (transitions.next_features @ weights).reshape(-1, transitions.n_actions)
            acting = softmax(values, algorithm.temperature) if algorithm.epsilon is None else greedy(values)
            if self._acting is None or np.abs(acting - self._acting).max() > _STALE:
                self._acting, self._shares = acting, transitions.behavior(weights)
        return self._shares


def _coefficients(algorithm: Algorithm, discount: float) -> tuple[Floats, float]:
    """The matrix from `_INPUTS` to the update's x, next_x, aux and reward_rate; and its aux_decay.

    The transitions already hold the importance ratios, and show termination as next values of 0.
    """
    rest = dict.fromkeys(Transition._fields, 0.0) | {"discount": discount, "rho": 1.0}

    def probe(inputs: Floats) -> tuple[Floats, float, bool]:
        found = algorithm.rule(Transition._make((rest | dict(zip(_INPUTS, inputs, strict=True))).values()))
        outputs = np.array([found.x, found.next_x, found.aux, found.reward_rate])
        return outputs, found.aux_decay, bool(found.memory or found.second_memory)

    matrix = np.column_stack([probe(unit)[0] for unit in np.eye(len(_INPUTS))])
    trial = 3 * np.cos(np.arange(len(_INPUTS)))
    outputs, aux_decay, remembers = probe(trial)
    if remembers or matrix[1, _KNOWN:].any() or not np.allclose(outputs, matrix @ trial):
        raise InputError(
            f"{algorithm.name} has no expected path: its update is not linear in the mean of one step's outcome."
        )
    return matrix, aux_decay


def project(vector: Floats, radius: float) -> Floats:
    """The nearest point of the ball."""
    if radius == np.inf or (size := norm(vector)) <= radius:
        return vector
    return vector * (radius / size)


class TargetField:
    """`θ̇ = Γ₂(w*(θ)) − θ + ζ`, where w*(θ) is the regression that w tracks, and ζ keeps θ in the outer ball."""

    def __init__(
        self, transitions: WeightedTransitions, algorithm: Algorithm, ridge: float, inner: float, outer: float
    ) -> None:
        self._flow, self._inner, self._outer = Flow(transitions, algorithm, ridge), inner, outer
        # A point is asked for several times in a row, and a piece may cost a stationary distribution.
        self._piece_at = lru_cache(1)(lambda point: self._flow.piece(np.frombuffer(point)))
        self._fastest = lru_cache(1)(lambda piece: float(np.abs(np.linalg.eigvals(piece.matrix)).max()))

    def goal(self, target: Floats) -> Floats:
        """w*(θ)."""
        flow = self._flow
        point = target[: len(flow.start)]
        piece, result = self._piece_at(point.tobytes()), np.zeros(len(target))
        result[: len(point)] = point + piece.velocity(point)
        if flow.ridge == 0:  # w keeps the part of its start that the features cannot see
            basis, gap = piece.system.basis(0.0), flow.start - point
            result[: len(point)] += gap - basis @ (gap @ basis)
        return result

    def terms(self, target: Floats, *, reflected: bool = True) -> tuple[Floats, Floats, Floats]:
        """w*(θ), ζ and θ̇."""
        goal, reflection = self.goal(target), np.zeros(len(target))
        pull = project(goal, self._inner) - target
        if reflected and norm(target) >= _BOUNDARY * self._outer and (outward := pull @ target) > 0:
            reflection = -outward / (target @ target) * target
        return goal, reflection, pull + reflection

    def advance(self, target: Floats, length: float) -> Floats:
        """θ after that time, by Runge-Kutta steps of one size. Adaptive ones would stall where a policy chatters."""
        fastest = self._fastest(self._piece_at(target[: len(self._flow.start)].tobytes()))
        count = max(math.ceil(2 * length * (fastest + norm(self.terms(target)[1]) / self._outer)), 1)
        if count > _MOST_STEPS:
            raise InputError("The target's flow is too stiff to follow. Give it a ridge, or a larger outer radius.")
        for _ in range(count):
            _, reflection, velocity = self.terms(target)
            slopes, held = [velocity], bool(reflection.any())
            for share in (0.5, 0.5, 1.0):
                stage = project(target + share * length / count * slopes[-1], self._outer if held else np.inf)
                slopes.append(self.terms(stage, reflected=held)[2])
            target = project(target + length / count * np.average(slopes, 0, (1, 2, 2, 1)), self._outer)
            if not target @ target < BLOWN_UP:
                break
        return target
