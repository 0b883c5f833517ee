"""What a fixed policy earns and where it spends its time, and the best policy for each criterion.

`choice` holds an action for each state. A sweep is `v ← r + γPv`, and sweeps give their last two v.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from untriad._base.arrays import Floats, Indices, Matrix, one_hot
from untriad._base.compiling import compiled
from untriad._base.errors import InputError
from untriad._base.interrupts import no_lost_interrupts
from untriad.problems.markov import Solver, closed_classes, distances, identity, sustainable, under
from untriad.problems.problem import Problem
from untriad.problems.validation import freeze, policy_table

TIE = 1e-12  # relative differences below this are rounding; it must exceed the solver's residual
ACCURACY = 1e-10  # the relative error bound at which a search may stop
ROUNDS = 200  # of modified policy iteration, before exact evaluation takes over
SWEEPS = (4, 12)  # in a round, between tests of whether it has gone far enough
TINY = 2**14  # entries up to which a dense product costs less than the call of a sparse one

Chain = tuple[Indices, Indices, Indices, Floats]  # where each row starts and ends; the columns and probabilities
Sweeps = tuple[Floats, Floats]


def returns(problem: Problem, policy: Floats, discount: float, solve: Solver) -> Floats:
    """The expected discounted sum of rewards from each state. At discount 1, a loop that pays nothing is worth 0."""
    chain, rewards = under(policy, problem.transitions), under(policy, problem.rewards.ravel())
    moving = ~problem.terminal
    if discount == 1:
        moving = ~closed_classes(chain)[1]
        endless = ~moving & (rewards != 0)
        if endless.any() and (endless := endless & problem.visitable(problem.behavior + policy)).any():
            raise InputError(
                f"The discount is 1, but a policy can loop through state {endless.argmax()} and collect rewards "
                "for ever without ending, so its value is not finite. Lower the discount, or use average reward."
            )
    values = np.zeros(problem.n_states)
    if moving.any():
        inner = chain if moving.all() else chain[moving][:, moving]
        values[moving] = solve(identity(inner.shape[0]) - discount * inner, rewards[moving])
    return values


class LongRun:
    """The chain of a policy that runs for ever. It may be periodic, and have transient states and many closed classes.

    A terminal state leads to one extra state, which leads to `start`; neither takes any time. Linking them directly
    would cost (terminal states)·(start states) entries.
    """

    def __init__(self, problem: Problem, policy: Floats, solve: Solver) -> None:
        self._solve = solve
        self._start = np.append(problem.start, 0)
        self._durations = np.append(~problem.terminal, 0.0)
        self._rewards = np.append(under(policy, problem.rewards.ravel()), 0)
        steps = under(policy * ~problem.terminal[:, None], problem.transitions)
        ends, restart = sparse.csr_array(problem.terminal[:, None]), sparse.csr_array(problem.start[None])
        chain = sparse.block_array([[steps, ends], [restart, None]], format="csr")

        labels, recurrent = closed_classes(chain)
        self._recurrent = recurrent
        _, first, self._classes = np.unique(labels[recurrent], return_index=True, return_inverse=True)
        self._anchors = first[self._classes]
        leaving = chain[~recurrent]
        self._exits = leaving[:, recurrent]
        self._passage = identity(leaving.shape[0]) - leaving[:, ~recurrent]

        # I − P is singular on each closed class. Adding the durations τ to the column of any one of its states mends
        # that, however rare the state is: Mx = r then gives the gain at that state, and Mᵀμ = 1 there gives μᵀτ = 1.
        size = len(self._classes)
        border = sparse.csr_array((self._durations[recurrent], (np.arange(size), self._anchors)), shape=(size, size))
        self._balance = identity(size) - chain[recurrent][:, recurrent] + border
        visits = solve(self._balance, (self._anchors == np.arange(size)).astype(float), transposed=True)
        self._shares = np.maximum(visits, 0) * self._durations[recurrent]

    def occupancy(self) -> Floats:
        """The share of time in each state in the long run from `start`: the Cesàro limit."""
        recurrent, shares = self._recurrent, self._shares
        if self._classes.any():
            visits = self._solve(self._passage, self._start[~recurrent], transposed=True)
            arrivals = self._start[recurrent] + np.maximum(visits, 0) @ self._exits
            shares = shares * np.bincount(self._classes, arrivals)[self._classes]
        result = np.zeros(len(recurrent))
        result[recurrent] = shares / shares.sum()
        return result[:-1]

    def gain_and_bias(self) -> tuple[Floats, Floats]:
        """Each state's reward rate, and its total of rewards beyond that rate, whose long-run mean is 0."""
        recurrent, transient = self._recurrent, ~self._recurrent
        gain, bias = np.zeros((2, len(recurrent)))
        solution = self._solve(self._balance, self._rewards[recurrent])
        gain[recurrent] = solution[self._anchors]
        bias[recurrent] = solution - np.bincount(self._classes, self._shares * solution)[self._classes]
        if self._classes.any():
            gain[transient] = self._solve(self._passage, self._exits @ gain[recurrent])
        else:
            gain[transient] = solution[0]
        surplus = (self._rewards - gain * self._durations)[transient]
        bias[transient] = self._solve(self._passage, surplus + self._exits @ bias[recurrent])
        return gain[:-1], bias[:-1]


def visitation(problem: Problem, behavior: object = None) -> Floats:
    """The long-run share of steps on each pair (S×A, read-only), under `behavior` or the problem's own."""

    def shares(table: Floats) -> Floats:
        states = LongRun(problem, table, Solver()).occupancy() if problem.sampling is None else problem.sampling
        result = states[:, None] * table
        freeze(result)
        return result

    if behavior is None:
        return problem.cached("visitation", lambda: shares(problem.behavior))
    return shares(policy_table("behavior", behavior, problem.terminal, problem.n_actions))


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
            evaluate = _evaluator(transitions, rows, discount, rewards[rows])
            goal = max(goal, (high - low) / 30)
        values, spread = evaluate(best, goal)
        if settled and spread > 0.9 * (high - low):
            break
        q = (rewards + transitions @ (discount * values)).reshape(q.shape)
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


def _evaluator(
    transitions: Matrix, rows: Indices, discount: float, rewards: Floats
) -> Callable[[Floats, float], tuple[Floats, float]]:
    """From values and a goal to values nearer to v = r + γ·transitions[rows]·v, and the spread of their change."""
    if isinstance(transitions, np.ndarray):
        return partial(_repeat, partial(_dense_sweeps, transitions[rows], discount, rewards))
    starts, ends = transitions.indptr[rows], transitions.indptr[rows + 1]
    if (ends - starts).max() == 1:
        return lambda values, goal: (_double(transitions.indices[starts].astype(np.intp), discount, rewards), 0.0)
    chain = starts, ends, transitions.indices, transitions.data
    return partial(_repeat, partial(_sparse_sweeps, chain, discount, rewards))


def _repeat(sweeps: Callable[[Floats, int], Sweeps], values: Floats, goal: float) -> tuple[Floats, float]:
    for count in SWEEPS:
        earlier, values = sweeps(values, count)
        change = values - earlier
        if (spread := change.max() - change.min()) <= goal:
            break
    return values, spread


def _dense_sweeps(chain: Floats, discount: float, rewards: Floats, values: Floats, count: int) -> Sweeps:
    for _ in range(count):
        earlier, values = values, rewards + chain @ (discount * values)
    return earlier, values


def _double(following: Indices, discount: float, rewards: Floats) -> Floats:
    """A deterministic chain never mixes, but squaring it is cheap and doubles the steps that are summed."""
    while discount > 1e-17:
        rewards = rewards + discount * rewards[following]
        following, discount = following[following], discount * discount
    return rewards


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
    entries = matrix.shape[0] * matrix.shape[1]
    if matrix.nnz == entries:
        return matrix.data.reshape(matrix.shape)
    return matrix.toarray() if entries <= TINY else matrix


def _sparse_sweeps(chain: Chain, discount: float, rewards: Floats, values: Floats, count: int) -> Sweeps:
    """Compiled, since at a thousand states SciPy's calls outlast its arithmetic."""
    with no_lost_interrupts():
        return compiled(_sweep)(chain, discount, rewards, values.copy(), count)


def _sweep(chain: Chain, discount: float, rewards: Floats, values: Floats, count: int) -> Sweeps:
    (starts, ends, columns, chances), earlier = chain, np.empty(len(values))
    for _ in range(count):
        earlier, values = values, earlier
        for state in range(len(values)):
            total = 0.0
            # Unsigned indices spare the test for negative ones.
            for entry in range(np.uint64(starts[state]), np.uint64(ends[state])):
                total += chances[entry] * earlier[np.uint64(columns[entry])]
            values[state] = rewards[state] + discount * total
    return earlier, values
