"""A table's counts, kept only for the pairs of a state and an action that were tried.

A *cell* is a row of the table. It is one state, unless the log allows different actions there at different times: each
set of allowed actions then makes a state of its own, and they share the cell's evidence.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from untriad._base.arrays import Floats
from untriad.offline.dataset import States


class Pairs:
    """The pairs are sorted by cell. An *option* is a state with one of its cell's pairs; they are sorted by state."""

    def __init__(self, states: States, visits: Floats, rewards: Floats, successors: sparse.coo_array) -> None:
        """`visits`, total `rewards` and `successors` are by state and action."""
        visits, rewards = ((states.transposed @ each)[:-1] for each in (visits, rewards))
        self.states, (self.n_cells, actions) = states, visits.shape
        self.cell_of = (states.features @ np.append(np.arange(self.n_cells), 0.0)).astype(np.intp)  # each state
        self.n_states, tried = len(self.cell_of), np.flatnonzero(visits > 0)
        self.cells = tried // actions
        self.actions = tried - self.cells * actions
        self.counts = visits.take(tried)
        self.rewards = rewards.take(tried) / self.counts
        numbers = np.zeros(visits.size, np.int32)
        numbers[tried] = np.arange(len(tried))
        at = successors.row // actions
        rows = numbers.take((self.cell_of.take(at) - at) * actions + successors.row)
        shares = successors.data / self.counts.take(rows)
        # From each pair to each state. What a row lacks of 1 is the end of an episode.
        self.moves = sparse.csr_array((shares, (rows, successors.col)), shape=(len(tried), self.n_states))
        self.tried = np.bincount(self.cells, minlength=self.n_cells)  # actions in each cell
        lengths = self.tried.take(self.cell_of)
        self.bounds = np.append(0, np.cumsum(lengths))  # of each state's options
        self.option_states = np.repeat(np.arange(self.n_states), lengths)
        firsts = (np.cumsum(self.tried) - self.tried).take(self.cell_of)
        self.option_pairs = np.arange(self.bounds[-1]) + (firsts - self.bounds[:-1]).take(self.option_states)

    def by_cell(self, amounts: Floats) -> Floats:
        return np.asarray(np.bincount(self.cells, amounts, self.n_cells), float)

    def of_options(self, table: np.ndarray) -> np.ndarray:
        """Each option's entry in a table of states by actions."""
        return table[self.option_states, self.actions.take(self.option_pairs)]

    def mixture(self, shares: Floats) -> sparse.csr_array:
        """States by pairs, from each option's share."""
        kept = np.flatnonzero(shares)
        bounds = np.searchsorted(kept, self.bounds) if len(kept) < len(shares) else self.bounds
        entries = shares.take(kept), self.option_pairs.take(kept).astype(np.int32), bounds.astype(np.int32)
        return sparse.csr_array(entries, shape=(self.n_states, len(self.cells)))

    def escapes(self) -> Floats:
        """For each cell, the chance that a loop which the log never left or ended would have ended at its next step."""
        steps = self.moves.tocoo()
        here, there = self.cells.take(steps.row), self.cell_of.take(steps.col)
        graph = sparse.csr_array((steps.data, (here, there)), (self.n_cells, self.n_cells))
        count, classes = connected_components(graph, connection="strong")
        rows = np.bincount(classes.take(self.cells), self.counts, count)
        here, there = classes.take(here), classes.take(there)
        staying = np.bincount(here, steps.data * self.counts.take(steps.row) * (here == there), count)
        return (((rows > 0) & (staying > rows - 0.5)) / (rows + 1)).take(classes)
