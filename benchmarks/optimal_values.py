"""Time `optimal_values` beside QuantEcon's DiscreteDP: OMP_NUM_THREADS=1 python benchmarks/optimal_values.py

Both start from a problem that is already built. QuantEcon is credited with its fastest method, asked for the accuracy
that untriad promises. Errors are relative to the largest value, and measured against its exact policy iteration.
"""

import copy
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from quantecon.markov import DiscreteDP

from untriad.problems import Problem, optimal_values, random_problem
from untriad.problems.optimal import ACCURACY

CASES = [
    (10, None, 0.95),
    (10, None, 0.999),
    (2, None, 0.99),
    (10, 5, 0.95),
    (10, 5, 0.999),
    (2, 3, 0.99),
    (50, 10, 0.99),
]


def timed(solve: Callable[[], np.ndarray], seconds: float = 0.5) -> tuple[float, np.ndarray]:
    """The best time of repeated calls, and their result."""
    times, values = [], solve()
    while sum(times) < seconds:
        began = time.perf_counter()
        solve()
        times.append(time.perf_counter() - began)
    return min(times), values


def ours(problem: Problem) -> np.ndarray:
    return optimal_values(copy.copy(problem)).v  # a copy starts with an empty cache


def peer(problem: Problem, dense: bool) -> DiscreteDP:
    states, actions = problem.rewards.shape
    if dense:
        transitions = problem.transitions.toarray().reshape(states, actions, states)
        return DiscreteDP(problem.rewards.copy(), transitions, problem.discount)
    pairs = np.divmod(np.arange(states * actions), actions)
    return DiscreteDP(problem.rewards.flatten(), problem.transitions.copy(), problem.discount, *pairs)


def compare(actions: int, successors: int | None, discount: float) -> str:
    problem = random_problem(1000, actions, seed=0, discount=discount, successors=successors)
    program = peer(problem, dense=successors is None)
    exact = program.solve("pi").v
    scale = np.abs(exact).max()

    def theirs(method: str) -> np.ndarray:
        return program.solve(method, epsilon=ACCURACY * scale, max_iter=10**6).v

    # Value iteration needs hundreds of sweeps at these discounts, and is never the fastest.
    results = {method: timed(partial(theirs, method)) for method in ("pi", "mpi")}
    method = min(results, key=lambda name: results[name][0])
    both = [timed(partial(ours, problem)), results[method]]
    cells = [f"{seconds * 1e3:.2f} ms ({np.abs(values - exact).max() / scale:.0e})" for seconds, values in both]
    ratio = both[1][0] / both[0][0]
    return f"| {actions} | {successors or 'all'} | {discount} | {cells[0]} | {cells[1]}, {method} | {ratio:.1f}x |"


def main() -> None:
    print("| actions | successors | discount | untriad (error) | QuantEcon (error) | ratio |\n" + "|---" * 6 + "|")
    for case in CASES:
        print(compare(*case), flush=True)
    large = random_problem(100_000, 4, seed=0, discount=0.99, successors=5)
    for label, average_reward in (("discounted", False), ("average reward", True)):
        began = time.perf_counter()
        optimal_values(large, average_reward)
        print(f"100,000 states, 4 actions, 5 successors, {label}: {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    main()
