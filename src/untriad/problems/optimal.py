"""Finding an optimal policy: discounted, at discount 1, and for average reward.

`choice` holds an action for each state.
"""

import numpy as np
from scipy import sparse

from untriad.problems.chains import LongRun, returns
from untriad.problems.graphs import distances, sustainable
from untriad.problems.linear import Solver
from untriad.problems.problem import Problem
from untriad.problems.representation import Matrix, under
from untriad.problems.tables import Floats, Indices

TIE = 1e-12  # relative differences below this are rounding; it must exceed the solver's residual
ACCURACY = 1e-10  # the relative error bound at which a search may stop
ROUNDS, SWEEPS = 200, 16  # of modified policy iteration, before exact evaluation takes over


def one_hot(choice: Indices, actions: int) -> Floats:
    return (choice[:, None] == np.arange(actions)).astype(np.float64)


def backup(problem: Problem, values: Floats, discount: float) -> Floats:
    """r + γPv, S×A."""
    return problem.rewards + _expected(problem, discount * values)


def best_discounted(problem: Problem, discount: float) -> tuple[Floats, Indices]:
    """The optimal action values and choice.

    Modified policy iteration settles a well-mixing problem in a few products, and MacQueen's bounds prove it: v* − Tv
    lies between γ/(1 − γ) times the least and the greatest entry of Tv − v. Any other problem gets policy iteration.
    """
    transitions, rewards = _fastest(problem.transitions), problem.rewards.ravel()
    offsets = np.arange(problem.n_states) * problem.n_actions
    horizon = discount / (1 - discount)
    q, values, rows = problem.rewards, np.zeros(problem.n_states), offsets[:0]
    for _ in range(ROUNDS):
        choice = q.argmax(axis=1)
        rows, before = offsets + choice, rows
        best = q.take(rows)
        low, high = (change := best - values).min(), change.max()
        shift = horizon * (low + high) / 2
        allowed = ACCURACY * np.abs(best + shift).max()
        if horizon * (high - low) <= allowed:
            return q + shift, choice
        # While the policy still changes, a rough evaluation is enough.
        goal = allowed / horizon / 2
        settled = np.array_equal(rows, before)
        if not settled:
            chain, paid = transitions[rows], rewards[rows]
            chain *= discount
            goal = max(goal, (high - low) / 30)
        values, spread = _evaluate(chain, paid, best, goal)
        if settled and spread > 0.9 * (high - low):
            break
        q = backup(problem, values, discount)
    return _policy_iteration(problem, choice, discount)


def best_total(problem: Problem) -> tuple[Floats, Indices]:
    """The optimal action values and choice at discount 1.

    From a policy that ends, strict improvements lead only to others that end, or to a loop that gains without bound,
    which `returns` refuses. They cannot see that a loop which pays nothing beats every costly way out.
    """
    q, choice = _policy_iteration(problem, _toward_the_end(problem), 1.0)
    values = q.max(axis=1)
    losing = values < -TIE * np.abs(values).max()
    idle = sustainable(problem.transitions, (problem.rewards == 0) & losing[:, None])
    if not idle.any():
        return q, choice
    return _policy_iteration(problem, np.where(idle.any(axis=1), idle.argmax(axis=1), choice), 1.0)


def best_average(problem: Problem) -> Indices:
    """Howard's multichain policy iteration: raise the gain if possible, or else the bias without losing gain."""
    solve, seen = Solver(), set[int]()
    states, choice = np.arange(problem.n_states), problem.rewards.argmax(axis=1)
    while _is_new(choice, seen):
        gain, bias = LongRun(problem, one_hot(choice, problem.n_actions), solve).gain_and_bias()
        tie = ACCURACY * np.abs(gain).max() + TIE * np.abs(bias).max()  # it bounds the gain that is forgone
        scores = _expected(problem, gain)
        keeps_gain = scores >= scores.max(axis=1, keepdims=True) - tie
        if keeps_gain[states, choice].all():
            scores = np.where(keeps_gain, backup(problem, bias, 1.0), -np.inf)
        choice = np.where(scores.max(axis=1) > scores[states, choice] + tie, scores.argmax(axis=1), choice)
    return choice


def _evaluate(chain: Matrix, paid: Floats, values: Floats, goal: float) -> tuple[Floats, float]:
    """Values nearer to the solution of v = paid + chain·v, and the spread of their last change."""
    if not isinstance(chain, np.ndarray) and chain.nnz == len(paid):
        # A deterministic chain never mixes, but squaring it is cheap and doubles the steps that are summed.
        following, weights = chain.indices.astype(np.intp), chain.data
        while 1e-17 < weights.max() < 1:
            paid = paid + weights * paid[following]
            following, weights = following[following], weights * weights[following]
        return paid, 0.0
    for sweep in range(1, SWEEPS + 1):
        earlier, values = values, paid + chain @ values
        if sweep % 4 == 0 and (spread := np.ptp(values - earlier)) <= goal:  # a test costs as much as a sweep
            break
    return values, spread


def _policy_iteration(problem: Problem, choice: Indices, discount: float) -> tuple[Floats, Indices]:
    solve, seen = Solver(), set[int]()
    while _is_new(choice, seen):
        values = returns(problem, one_hot(choice, problem.n_actions), discount, solve)
        q = ahead = backup(problem, values, discount)
        # One improvement carries news one step, so a problem that needs many looks ever further ahead.
        for _ in range(len(seen) ** 2 // 4 + 1):
            best = ahead.max(axis=1)
            better = best > values + TIE * np.abs(values).max()
            if not better.any():
                break
            choice, values = np.where(better, ahead.argmax(axis=1), choice), np.where(better, best, values)
            ahead = backup(problem, values, discount)
    return q, choice


def _is_new(choice: Indices, seen: set[int]) -> bool:
    """Record a policy. Stopping at any repeat, not just the last, means that rounding cannot cause a cycle."""
    count = len(seen)
    seen.add(hash(choice.tobytes()))
    return len(seen) > count


def _toward_the_end(problem: Problem) -> Indices:
    """A policy that ends wherever that is possible: each action may step nearer, and is nearest on average."""
    transitions = problem.transitions
    steps = distances(under(np.ones_like(problem.rewards), transitions).T, problem.terminal)
    steps = np.minimum(steps, problem.n_states)
    nearest = np.minimum.reduceat(steps[transitions.indices], transitions.indptr[:-1]).reshape(problem.rewards.shape)
    return np.where(nearest < steps[:, None], _expected(problem, steps), np.inf).argmin(axis=1)


def _expected(problem: Problem, values: Floats) -> Floats:
    return (_fastest(problem.transitions) @ values).reshape(problem.rewards.shape)


def _fastest(matrix: sparse.csr_array) -> Matrix:
    """A full sparse matrix holds its dense form already, which BLAS multiplies faster."""
    return matrix.data.reshape(matrix.shape) if matrix.nnz == matrix.shape[0] * matrix.shape[1] else matrix
