"""An algorithm without its noise: the expected update of its rule, and the ODE of a slow target.

The weights are stacked as `[w; r̄]`, where r̄ stays 0 in the discounted algorithms.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.linalg import norm

from untriad._base.arrays import Floats
from untriad._base.errors import InputError
from untriad.algorithms import Algorithm
from untriad.analysis.flow import Flow
from untriad.analysis.forms import AHEAD, FOR_AUX, INPUTS, MEMORY, NEXT, RATE, REWARD, form_of, weighted_shares
from untriad.engine.state import BLOWN_UP
from untriad.policies.exploration import Exploration
from untriad.solvers.transitions import WeightedTransitions

_STALE = 1e-4  # a change of the behavior's probabilities below this does not pay for a new stationary distribution
_BOUNDARY = 1 - 1e-6  # of the radius
_MOST_STEPS = 10_000  # between two points of a flow


class ExpectedUpdate:
    """The mean of a rule's update over the transitions. A rule is linear, so it is probed once for its coefficients."""

    def __init__(self, transitions: WeightedTransitions, algorithm: Algorithm) -> None:
        self.transitions, self.algorithm = transitions, algorithm
        form = form_of(transitions, algorithm)
        self._rule, self._aux_decay = form.matrix.copy(), form.aux_decay
        # x' and the outcome that weights it are of the same draw, so they are averaged together.
        self._same_draw, self._rule[AHEAD, REWARD:] = form.matrix[AHEAD, REWARD:], 0
        self._inputs = np.zeros((len(INPUTS), len(transitions.shares)))
        self._inputs[REWARD] = transitions.rewards
        self._used = np.count_nonzero(form.matrix, axis=0).tolist()
        self._moves = np.count_nonzero(form.matrix, axis=1).tolist()
        self._averages = algorithm.soft or not algorithm.control  # x' is a mean over actions, not one of them
        self._acting: Floats | None = None
        self._shares = weighted_shares(transitions, algorithm)

    def __call__(self, main: Floats, target: Floats, aux: Floats) -> tuple[Floats, Floats]:
        """The changes of `main` and `aux`, which is `[u; memory]`, for step sizes of 1, before the penalty."""
        transitions, inputs, features = self.transitions, self._inputs, self.transitions.features
        policy = transitions.policy_at(target[:-1], self.algorithm)
        for index, weights in enumerate((main[:-1], target[:-1], aux[:-1])):
            if self._used[index]:
                inputs[index] = features @ weights
        inputs[RATE], inputs[RATE + 1], inputs[MEMORY] = main[-1], target[-1], aux[-1]
        outcome = np.zeros(policy.shape)
        for index, weights in enumerate((main[:-1], target[:-1]), start=NEXT):
            if self._used[index]:
                values = (transitions.next_features @ weights).reshape(policy.shape)
                means = (policy * values).sum(axis=1)
                inputs[index] = transitions.expected(means)
                if coefficient := self._same_draw[index - REWARD]:
                    outcome += coefficient * (means[:, None] if self._averages else values)

        shares = self._shares_at(target[:-1])
        along, ahead, for_aux, for_rate, for_memory = self._rule @ inputs * shares
        change, aux_change = np.empty(len(main)), np.zeros(len(aux))
        change[:-1], change[-1] = along @ features, for_rate.sum()
        if self._moves[AHEAD]:
            pulls = transitions.arrivals(ahead)[:, None]
            if self._same_draw.any():
                pulls = pulls + transitions.arrivals(shares)[:, None] * outcome
                pulls += self._same_draw[0] * transitions.rewarded_arrivals(shares)[:, None]
            change[:-1] += (pulls * policy).ravel() @ transitions.next_features
        if self._moves[FOR_AUX]:
            aux_change[:-1] = for_aux @ features - self._aux_decay * aux[:-1]
        aux_change[-1] = for_memory.sum()
        return change, aux_change

    def _shares_at(self, weights: Floats) -> Floats:
        transitions, algorithm = self.transitions, self.algorithm
        if transitions.behavior is not None and (exploration := Exploration.of(algorithm)):
            values = (transitions.next_features @ weights).reshape(-1, transitions.n_actions)
            acting = exploration.exploiting(values)
            if self._acting is None or np.abs(acting - self._acting).max() > _STALE:
                self._acting, self._shares = acting, transitions.behavior(weights)
        return self._shares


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
        # A point is asked for several times in a row, and a motion may cost a stationary distribution.
        self._motion_at = lru_cache(1)(lambda point: self._flow.motion(np.frombuffer(point)))
        self._fastest = lru_cache(1)(lambda motion: float(np.abs(np.linalg.eigvals(motion.matrix)).max()))

    def goal(self, target: Floats) -> Floats:
        """w*(θ)."""
        flow = self._flow
        point = target[: len(flow.start)]
        motion, result = self._motion_at(point.tobytes()), np.zeros(len(target))
        result[: len(point)] = point + motion.velocity(point)
        if flow.ridge == 0:  # w keeps the part of its start that the features cannot see
            basis, gap = motion.system.basis, flow.start - point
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
        fastest = self._fastest(self._motion_at(target[: len(self._flow.start)].tobytes()))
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
