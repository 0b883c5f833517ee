"""Whether an algorithm has anything to learn on a problem."""

import numpy as np

from untriad.algorithms import Algorithm
from untriad.errors import InputError
from untriad.problems.graphs import reachable
from untriad.problems.problem import Problem
from untriad.problems.representation import under
from untriad.problems.tables import PAIR, Floats, place


def check(problem: Problem, algorithm: Algorithm) -> None:
    policy = None if algorithm.control else problem.policy_for(algorithm)
    if policy is not None and algorithm.state_values:
        _check_coverage(problem, policy, algorithm.name)
    if not algorithm.differential and discount_of(problem) == 1:
        problem.cached(("ends", algorithm.control), lambda: check_ending(problem, policy))


def discount_of(problem: Problem) -> float:
    if problem.discount is None:
        raise InputError(
            f"{problem.name} has no discount. Add the key 'discount', or use average reward (a differential algorithm)."
        )
    return problem.discount


def check_ending(problem: Problem, policy: Floats | None) -> None:
    """Every state that can be visited must lead to a terminal one: under `policy`, or by some choice of actions."""
    if not problem.terminal.any():
        raise InputError(
            f"The discount is 1, but {problem.name} has no terminal state, so an episode has no way to end. "
            "Mark terminal states, lower the discount, or use average reward (a differential algorithm)."
        )
    taken = np.ones_like(problem.behavior) if policy is None else policy
    endless = ~reachable(under(taken, problem.transitions).T, problem.terminal)
    if endless.any() and (endless := endless & problem.visitable(problem.behavior + taken)).any():
        cause = "no choice of actions ever" if policy is None else "the policy never"
        raise InputError(
            f"The discount is 1, but from state {endless.argmax()} {cause} reaches a terminal state, "
            "so the episode has no way to end. Lower the discount, or mark the states where it ends as terminal."
        )


def _check_coverage(problem: Problem, policy: Floats, name: str) -> None:
    missed = (policy > 0) & (problem.behavior == 0) & ~problem.terminal[:, None]
    if missed.any():
        missed &= (problem.visitable(problem.behavior) if problem.sampling is None else problem.sampling > 0)[:, None]
    if missed.any():
        raise InputError(
            f"The behavior never covers the policy at {place(PAIR, missed.shape, missed.argmax())}: the policy takes "
            f"that action and the behavior does not, so {name} has no importance ratio for it."
        )
