"""Whether an algorithm has anything to learn on a problem."""

from untriad._base.arrays import Floats
from untriad._base.errors import InputError
from untriad.algorithms import Algorithm
from untriad.problems.problem import Problem
from untriad.problems.tables import PAIR, place
from untriad.problems.values import check_ending, discount_of, optimal_values


def check(problem: Problem, algorithm: Algorithm) -> None:
    policy = None if algorithm.control else problem.policy_for(algorithm)
    if policy is not None and algorithm.state_values:
        _check_coverage(problem, policy, algorithm.name)
    if not algorithm.differential and discount_of(problem) == 1:
        if algorithm.control:
            optimal_values(problem)  # only solving tells whether some loop gains without bound
        else:
            problem.cached("ends", lambda: check_ending(problem, policy))


def _check_coverage(problem: Problem, policy: Floats, name: str) -> None:
    missed = (policy > 0) & (problem.behavior == 0) & ~problem.terminal[:, None]
    if missed.any():
        missed &= (problem.visitable(problem.behavior) if problem.sampling is None else problem.sampling > 0)[:, None]
    if missed.any():
        raise InputError(
            f"The behavior never covers the policy at {place(PAIR, missed.shape, missed.argmax())}: the policy takes "
            f"that action and the behavior does not, so {name} has no importance ratio for it."
        )
