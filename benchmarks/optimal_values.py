"""Time `optimal_values` beside QuantEcon's DiscreteDP: python benchmarks/optimal_values.py

Both start from a problem that is already built. QuantEcon is credited with its fastest method, asked for the accuracy
that untriad promises. Errors are relative to the largest value, and measured against its exact policy iteration.
"""

from timing import fastest, one_core, report  # isort: skip

import copy
from functools import partial

import numpy as np
from quantecon.markov import DiscreteDP

from untriad.problems import Problem, optimal_values, random_problem
from untriad.problems.planning import ACCURACY

# Actions, successors (None: every state) and discount.
CASES = [(10, None, 0.95), (2, None, 0.999), (10, 5, 0.95), (2, 3, 0.999), (50, 10, 0.99), (4, 1, 0.99)]


def grid(side: int, slip: float = 0.2) -> Problem:
    """A slippery walk to one corner. It mixes slowly, unlike a random problem."""
    cells = np.arange(side * side).reshape(side, side)
    walled = np.pad(cells, 1, mode="edge")
    neighbours = np.stack([walled[:-2, 1:-1], walled[2:, 1:-1], walled[1:-1, :-2], walled[1:-1, 2:]], axis=-1)
    transitions = (slip / 4 + (1 - slip) * np.eye(4)) @ np.eye(cells.size)[neighbours.reshape(-1, 4)]
    return Problem(transitions, -np.ones((cells.size, 4)), 0.99, terminal=cells.ravel() == 0)


def ours(problem: Problem) -> np.ndarray:
    return optimal_values(copy.copy(problem)).v  # a copy starts with an empty cache


def peer(problem: Problem, dense: bool) -> DiscreteDP:
    states, actions = problem.rewards.shape
    if dense:
        transitions = problem.transitions.toarray().reshape(states, actions, states)
        return DiscreteDP(problem.rewards.copy(), transitions, problem.discount)
    pairs = np.divmod(np.arange(states * actions), actions)
    return DiscreteDP(problem.rewards.flatten(), problem.transitions.copy(), problem.discount, *pairs)


def compare(label: str, problem: Problem, dense: bool) -> None:
    program = peer(problem, dense)
    exact = program.solve("pi", max_iter=60).v  # ties can keep it switching between optimal policies
    scale = np.abs(exact).max()

    def theirs(method: str) -> np.ndarray:
        return program.solve(method, epsilon=ACCURACY * scale, max_iter=60 if method == "pi" else 300).v

    def error(values: np.ndarray) -> float:
        return np.abs(values - exact).max() / scale

    methods = [method for method in ("pi", "mpi", "vi") if error(theirs(method)) <= ACCURACY]
    _, method = min(zip(fastest(*(partial(theirs, each) for each in methods), rounds=1), methods, strict=True))
    mine, other = fastest(partial(ours, problem), partial(theirs, method), rounds=30)
    case = f"optimal values, {label}, {problem.n_actions} actions, γ {problem.discount}"
    assert error(ours(problem)) <= ACCURACY, case
    report(case, mine * 1e3, other * 1e3, f"QuantEcon, {method}", unit="ms")


def main() -> None:
    with one_core():
        for actions, successors, discount in CASES:
            problem = random_problem(1000, actions, seed=0, discount=discount, successors=successors)
            compare(f"{successors} a row" if successors else "dense", problem, dense=successors is None)
        compare("32×32 grid", grid(32), dense=False)


if __name__ == "__main__":
    main()
