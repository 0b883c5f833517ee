"""Exact values: the truth that learned values are measured against, and whether there is one."""

from dataclasses import dataclass

import numpy as np

from untriad._base.arrays import Floats, one_hot
from untriad._base.errors import InputError
from untriad.algorithms import Algorithm
from untriad.problems.markov import Solver, reachable, under
from untriad.problems.planning import LongRun, backup, best_average, best_discounted, best_total, returns
from untriad.problems.problem import Problem
from untriad.problems.validation import PAIR, freeze, place, policy_table


@dataclass(frozen=True, eq=False)
class Values:
    """The values of `policy`: `q` for each pair, `v` for each state, and `value` from the start states.

    Under average reward `value` is the reward rate, and `q` and `v` are differential values. Those have a long-run
    mean of 0, or, if the problem has terminal states, a mean of 0 over `start`. Terminal states always have 0.
    """

    q: Floats
    v: Floats
    value: float
    policy: Floats

    def __post_init__(self) -> None:
        for table in (self.q, self.v, self.policy):
            freeze(table)


def true_values(problem: Problem, algorithm: Algorithm) -> Values:
    """What `algorithm` tries to learn: the optimal values in control, and those of `problem.policy` in evaluation."""
    average = algorithm.differential
    if algorithm.control:
        return optimal_values(problem, average)
    return problem.cached(("policy", average), lambda: policy_values(problem, problem.policy_for(algorithm), average))


def policy_values(problem: Problem, policy: object, average_reward: bool = False) -> Values:
    """The values of an S×A table of probabilities."""
    table = policy_table("policy", policy, problem.terminal, problem.n_actions)
    if not average_reward:
        discount = discount_of(problem)
        return _values(problem, backup(problem, returns(problem, table, discount, Solver()), discount), table)
    gain, bias = LongRun(problem, table, Solver()).gain_and_bias()
    if problem.terminal.any():
        bias = bias - problem.start @ bias  # ending is worth what starting is, so this makes both 0
    return _values(problem, backup(problem, bias, 1.0) - gain[:, None], table, float(problem.start @ gain))


def optimal_values(problem: Problem, average_reward: bool = False) -> Values:
    """The best values, and a deterministic policy that earns them."""

    def solve() -> Values:
        if average_reward:
            return policy_values(problem, one_hot(best_average(problem), problem.n_actions), average_reward=True)
        discount = discount_of(problem)
        if discount == 1:
            check_ending(problem, None)
        q, choice = best_total(problem) if discount == 1 else best_discounted(problem, discount)
        return _values(problem, q, one_hot(choice, problem.n_actions))

    return problem.cached(("optimal", average_reward), solve)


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


def _values(problem: Problem, q: Floats, policy: Floats, rate: float | None = None) -> Values:
    q[problem.terminal] = 0
    v = np.einsum("sa,sa->s", policy, q)
    return Values(q, v, float(problem.start @ v) if rate is None else rate, policy)


def check_learnable(problem: Problem, algorithm: Algorithm) -> None:
    """Raise InputError if `algorithm` has nothing that it could learn on this problem."""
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
