"""A table's best policy, by policy iteration from the logger's values.

Each action's value is its posterior mean under a `Prior`. That is an average of the logged backups of its state, less a
cost that is never negative, so the iteration is that of an ordinary decision process and cannot cycle.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse

from untriad._base.arrays import Floats
from untriad._base.status import Status
from untriad.offline.statistics import Statistics
from untriad.solvers.chains import Chain
from untriad.solvers.control import iterate_policies

_HANDOVER = 0.01  # the chance that the logger takes over within as many steps as the log has, which ends every loop
_SWEEPS, _MOST_SWEEPS = 16, 256  # between evaluations: each carries news one step, at a fraction of their cost
_ACCURACY = 1e-9
_SETTLED = 1e-10  # of a state's value: the most that one more backup may add to it


class Planner:
    """`shrinkage` and `handicaps` are those of each pair. `logged` are the logger's values in each state."""

    def __init__(self, stats: Statistics, shrinkage: Floats, handicaps: Floats, logged: Floats) -> None:
        self.stats, self.pairs, self.rounds = stats, stats.pairs, 0
        pairs, task = self.pairs, stats.task
        self.own = pairs.counts / (pairs.counts + shrinkage)
        evidence = self.own * np.maximum(shrinkage, 1e-9)
        self.shares = evidence / pairs.by_cell(evidence).take(pairs.cells)  # of each pair in its state's value
        bonus = (1 - self.own) * (pairs.by_cell(self.shares * handicaps).take(pairs.cells) - handicaps)
        best = np.full(pairs.n_cells, -np.inf)
        np.maximum.at(best, pairs.cells, bonus)
        self.costs = best.take(pairs.cells) - bonus  # a bonus could be collected for ever in a loop
        numbers = np.arange(len(pairs.cells), dtype=np.int32)
        self._pooling = sparse.csr_array((self.shares, (pairs.cells, numbers)), (pairs.n_cells, len(numbers)))
        rows = pairs.by_cell(pairs.counts)
        visits = rows.take(pairs.cell_of)
        self.weights = visits / visits.sum()  # of the states in the mean value
        self.level = float(self.weights @ logged)
        self.logged = np.where(visits > 0, logged, self.level)
        handover = np.where(rows > 0, _HANDOVER / stats.n_rows * (task.discount == 1), 1.0)
        if task.discount == 1 and not task.average:
            handover = np.where(pairs.trapped, 1 / (rows + 1), handover)
        self.going = 1 - handover.take(pairs.cell_of)
        allowed = pairs.states.allowed
        self.barred = np.zeros(0, np.intp) if allowed is None else np.flatnonzero(~pairs.of_options(allowed))

    def solve(self, start: Floats | None, report: Callable[[float], None]) -> tuple[Floats, Floats, Status]:
        """The table as `regression` lays it out, and the states' values. `report` gets the share that seems done."""

        def improve(values: Floats) -> _Greedy:
            self.rounds += 1
            report(self.rounds / (self.rounds + 10))
            return _Greedy(self, values)

        last, status = iterate_policies(improve, self.logged if start is None else start, can_cycle=False)
        return self._table(last.values), last.values, status

    def worth(self, values: Floats) -> tuple[Floats, Floats]:
        """Of each pair and of each cell."""
        pairs, task = self.pairs, self.stats.task
        backups = pairs.rewards + pairs.moves @ (task.discount * values)
        if task.average:
            backups -= self.weights @ values
        pooled = self._pooling @ backups
        return backups + (1 - self.own) * (pooled.take(pairs.cells) - backups) - self.costs, pooled

    def options(self, worth: Floats) -> Floats:
        found = worth.take(self.pairs.option_pairs)
        found[self.barred] = -np.inf
        return found

    def best(self, options: Floats) -> Floats:
        found = np.full(self.pairs.n_states, -np.inf)
        np.maximum.at(found, self.pairs.option_states, options)
        return found

    def backup(self, values: Floats) -> Floats:
        worth, pooled = self.worth(values)
        best = self.best(self.options(worth))
        stuck = np.flatnonzero(best == -np.inf)
        best[stuck] = pooled.take(self.pairs.cell_of.take(stuck))
        return self.going * best + (1 - self.going) * self.logged

    def chain(self, values: Floats) -> Chain:
        """That of the policy which is greedy for `values`."""
        pairs, task = self.pairs, self.stats.task
        options = self.options(self.worth(values)[0])
        tops = np.flatnonzero((options == self.best(options).take(pairs.option_states)) & (options > -np.inf))
        chosen = tops[np.diff(pairs.option_states.take(tops), prepend=-1) > 0]
        states, taken = pairs.option_states.take(chosen), pairs.option_pairs.take(chosen)
        lent, costs = np.ones(pairs.n_states), np.zeros(pairs.n_states)
        lent[states], costs[states] = 1 - self.own.take(taken), self.costs.take(taken)
        shares = lent.take(pairs.option_states) * self.shares.take(pairs.option_pairs)
        shares[chosen] += self.own.take(taken)
        mixture = pairs.mixture(shares * self.going.take(pairs.option_states))
        earned = mixture @ pairs.rewards - self.going * costs + (1 - self.going) * self.logged
        rate = slice(int(task.average))  # which is the mean value, and is taken from every reward
        left, right = -self.going[:, None][:, rate], self.weights[:, None][:, rate]
        return Chain(task.discount * mixture @ pairs.moves, left, right, earned, values, self.stats.dataset.mixing)

    def _table(self, values: Floats) -> Floats:
        pairs, (worth, pooled) = self.pairs, self.worth(values)
        table, seen = np.zeros(self.stats.shape), pairs.tried > 0
        table[:-1] = (pooled - pairs.by_cell(self.shares * self.costs))[:, None]
        table[pairs.cells, pairs.actions] = worth
        usual = seen @ table[:-1] / seen.sum()  # a cell without rows acts as a state outside the table does
        table[:-1][~seen] = usual - usual.max() + self.level
        return table


class _Greedy:
    """Values, as `iterate_policies` needs them."""

    lost = False

    def __init__(self, planner: Planner, values: Floats) -> None:
        self._planner, self.values = planner, values

    @cached_property
    def gap(self) -> float:
        """Each state is judged by its own size, since values may fall by many orders along a chain."""
        backup = self._planner.backup(self.values)
        return float(np.max(np.abs(backup - self.values) / (np.abs(backup) + self._floor)))

    @property
    def _floor(self) -> float:
        return 1e-3 * float(np.abs(self.values).max()) + 1e-300

    def tolerance(self, chatters: bool) -> float:
        return _SETTLED

    def evaluated(self, stride: float) -> Floats:
        values = self.values
        for _ in range(min(_SWEEPS * self._planner.rounds, _MOST_SWEEPS)):
            values = self._planner.backup(values)
        return self._planner.chain(values).step(np.inf, _ACCURACY).point
