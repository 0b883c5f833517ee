"""A value's sampling error, from each row's influence on it.

A row moves the value by its importance ω times its temporal-difference error δ. Those moves are summed over groups of
rows that are nearly independent, and the interval is Student's.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from untriad._base.arrays import Floats
from untriad.logs import Chunk, Log
from untriad.offline.task import Task

FOLDS = 3

_GROUPS = 4093  # a prime, so that no cycle in the episodes lines up with the groups
_FEWEST_EPISODES = 10  # with fewer, blocks of rows stand in for them
_BLOCKS = 100
_REPLICATES = 200
_DOUBT = 2.0  # times the errors' kurtosis: the rows that the pooled variance counts for


class Groups:
    """Sets of episodes, or blocks of a long one, numbered at random."""

    def __init__(self, log: Log, task: Task, seed: int) -> None:
        self.by_episode = log.n_episodes >= _FEWEST_EPISODES or task.episodic
        self.count = min(log.n_episodes, _GROUPS) if self.by_episode else min(log.n_rows, _BLOCKS)
        self._numbers, self._rows = np.random.default_rng(seed).permutation(self.count).astype(np.int16), log.n_rows

    def of(self, chunk: Chunk, start: int) -> NDArray[np.int16]:
        """The group of each row of a chunk that begins at row `start` of the log."""
        stop = start + len(chunk.rewards)
        units = chunk.episode if self.by_episode else np.arange(start, stop) * self.count // self._rows
        return self._numbers.take(units - units // self.count * self.count)  # NumPy's % is slower


class Influence:
    """The moves of a value, summed by group."""

    def __init__(self, groups: int) -> None:
        self.rows, self.moves = np.zeros(groups), np.zeros(groups)
        self.omega, self.delta = np.zeros(3), np.zeros(3)  # sums of the second, third and fourth powers
        self.skew = self.hidden = self.freedom = 0.0
        self.starts = 0.0  # the variance that comes from which start states were drawn

    def add(
        self, group: np.ndarray, omega: Floats, delta: Floats, leverage: Floats, moves: Floats | None = None
    ) -> None:
        """`moves` are given where a row counts at several steps, with another error at each."""
        moves = omega * delta if moves is None else moves
        self.rows += np.bincount(group, minlength=len(self.rows))
        self.moves += np.bincount(group, moves, len(self.rows))
        self.omega += _powers(omega)
        self.delta += _powers(delta)
        self.skew += float((moves * moves) @ moves)
        self.hidden += float((omega * omega) @ leverage)
        self.freedom += len(leverage) - leverage.sum()

    def interval(self, spread: float, seed: int) -> tuple[float, float, float, Floats]:
        """The ends about the value, the variance shown, and resampled errors."""
        moves, rows = self.moves[self.rows > 0], self.rows.sum()
        if len(moves) < 2:
            return -np.inf, np.inf, np.inf, np.zeros(0)
        noise = (self.delta[0] + spread**2) / (self.freedom + 1)
        # A fit hides the noise of the rows that it leans on: an action seen once has no error at all.
        plain = len(moves) * moves.var(ddof=1)
        seen = plain + noise * self.hidden
        shown = plain + self.delta[0] / (self.freedom + 1) * self.hidden  # 0 where the log is without noise
        # A few heavy rows may happen to hold no rare reward. The less they say, the more the whole log's noise counts.
        doubt = _DOUBT * rows * _ratio(self.delta[2], self.delta[0] ** 2)
        pooled = _ratio(doubt, doubt + _ratio(self.omega[0] ** 2, self.omega[2]))
        variance = seen + pooled * max(noise * self.omega[0] - seen, 0.0) + self.starts
        skew = (1 - pooled) * self.skew + pooled * self.omega[1] * self.delta[1] / rows
        reach = float(stdtrit(len(moves) - 1, 0.975))
        half = reach * np.sqrt(variance)
        shift = np.clip(reach**2 * _ratio(skew, 2 * variance), -half, half)  # Wilson's, for a count of clicks
        skewed = np.hypot(half, shift)
        draws = (moves - moves.mean())[np.random.default_rng(seed).integers(len(moves), size=(_REPLICATES, len(moves)))]
        errors = draws.sum(axis=1) * np.sqrt(_ratio(variance, len(moves) * moves.var()))
        return float(min(-half, shift - skewed)), float(max(half, shift + skewed)), float(shown), errors


def _powers(values: Floats) -> Floats:
    squares = values * values
    return np.array([squares.sum(), squares @ values, squares @ squares])


def _ratio(above: float, below: float) -> float:
    return float(above / below) if below > 0 else 0.0
