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

# Actions, successors (None: every state) and discount.
CASES = [(10, None, 0.95), (2, None, 0.999), (10, 5, 0.95), (2, 3, 0.999), (50, 10, 0.99), (4, 1, 0.99)]


def grid(side: int, slip: float = 0.2) -> Problem:
    """A slippery walk to one corner. It mixes slowly, unlike a random problem."""
    cells = np.arange(side * side).reshape(side, side)
    walled = np.pad(cells, 1, mode="edge")
    neighbours = np.stack([walled[:-2, 1:-1], walled[2:, 1:-1], walled[1:-1, :-2], walled[1:-1, 2:]], axis=-1)
    transitions = (slip / 4 + (1 - slip) * np.eye(4)) @ np.eye(cells.size)[neighbours.reshape(-1, 4)]
    return Problem(transitions, -np.ones((cells.size, 4)), 0.99, terminal=cells.ravel() == 0)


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


def compare(label: str, problem: Problem, dense: bool) -> str:
    program = peer(problem, dense)
    exact = program.solve("pi", max_iter=60).v  # ties can keep it switching between optimal policies
    scale = np.abs(exact).max()

    def theirs(method: str) -> np.ndarray:
        return program.solve(method, epsilon=ACCURACY * scale, max_iter=60 if method == "pi" else 300).v

    def error(values: np.ndarray) -> float:
        return np.abs(values - exact).max() / scale

    results = {method: timed(partial(theirs, method)) for method in ("pi", "mpi", "vi")}
    method = min((name for name in results if error(results[name][1]) <= ACCURACY), key=lambda name: results[name][0])
    both = [timed(partial(ours, problem)), results[method]]
    cells = [f"{seconds * 1e3:.1f} ms ({error(values):.0e})" for seconds, values in both]
    ratio = both[1][0] / both[0][0]
    return f"| {label} | {problem.n_actions} | {problem.discount} | {cells[0]} | {cells[1]}, {method} | {ratio:.1f}x |"


def main() -> None:
    print("| transitions | actions | discount | untriad (error) | QuantEcon (error) | ratio |\n" + "|---" * 6 + "|")
    for actions, successors, discount in CASES:
        problem = random_problem(1000, actions, seed=0, discount=discount, successors=successors)
        label = f"sparse, {successors} a row" if successors else "dense"
        print(compare(label, problem, dense=successors is None), flush=True)
    print(compare("32×32 grid", grid(32), dense=False))
    large = random_problem(100_000, 4, seed=0, discount=0.99, successors=5)
    for label, average_reward in (("discounted", False), ("average reward", True)):
        began = time.perf_counter()
        optimal_values(large, average_reward)
        print(f"100,000 states, 4 actions, 5 successors, {label}: {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    main()
