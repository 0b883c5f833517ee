"""What a fixed policy earns, and where it spends its time."""

import numpy as np
from scipy import sparse

from untriad._base.arrays import Floats
from untriad._base.errors import InputError
from untriad.problems.markov import Solver, closed_classes, identity, under
from untriad.problems.problem import Problem
from untriad.problems.validation import freeze, policy_table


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
