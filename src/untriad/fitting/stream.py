"""The `stream` solver: the engine, over a shuffled log, for as many passes as it needs.

The engine has one ridge for all weights, and a fit has a penalty for each. So the penalties are dealt in among the
transitions as rows of their own: a last step with the features `c·eⱼ` and no reward decays weight j by `c²`.
"""

import itertools
import tempfile
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from untriad.algorithms import Algorithm
from untriad.fitting.seam import Design, Progress, Solution, Steps
from untriad.fitting.shuffling import Piles, entries, joined, take
from untriad.learner import Learner
from untriad.problems.tables import Floats

_LEAST_WORK = 2**19  # non-zeros in one update, which a small log reaches by repetition
_MOST_WORK, _MOST_PASSES = 2**31, 16  # a run gives up once it is past both
_FIRST_CHECK = 2**18  # steps
_STILL = 0.005  # movement while the steps doubled, as a share of the spread of the predictions and rewards
_PROBES = 4096


def solve_stream(
    design: Design, algorithm: Algorithm, discount: float, *, seed: int, progress: Progress | None
) -> Solution:
    """Step until the predictions stand still. This is a `seam.Solver`."""
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryFile() as scratch, np.errstate(over="ignore", invalid="ignore"):
        piles = Piles(design, scratch, rng)
        run = _Run(design, algorithm, discount, piles.squares, seed)
        status = _settle(run, piles, rng, progress)
        weights = run.weights
        rate = sum(_gains(pile, weights).sum() for pile in piles) / design.n_rows if algorithm.differential else None
    return Solution(weights, rate, status)


class _Run:
    """A learner whose weights each have their own penalty."""

    def __init__(self, design: Design, algorithm: Algorithm, discount: float, squares: Floats, seed: int) -> None:
        penalty = np.where(squares > 0, design.penalty + float(algorithm.ridge) * design.ridge_scales, 0.0)
        self._row_size = squares.sum()
        # Heavily penalised features are scaled down, or their penalty rows would outnumber the transitions.
        most = self._row_size / np.count_nonzero(squares)
        self._scales = np.sqrt(most / np.maximum(penalty, most))
        self._penalty = penalty * self._scales**2
        self._origin = design.initial_rate if algorithm.differential else 0.0  # the learner's rate starts at 0
        initial = np.where(squares > 0, design.initial_weights / self._scales, 0.0)
        self.learner = Learner(
            replace(algorithm, ridge=0.0), len(squares), discount, initial_weights=initial, seed=seed
        )

    @property
    def weights(self) -> Floats:
        return self.learner.weights * self._scales

    def learn(self, pile: Steps, rng: np.random.Generator) -> int:
        """Take each row of the pile equally often, and return the work done."""
        count, repeats = len(pile.rewards), 1 + _LEAST_WORK // entries(pile)
        scaled = replace(pile, x=self._scaled(pile.x), next_x=self._scaled(pile.next_x))
        both = joined([scaled, self._penalty_rows(pile, count * repeats)])
        rows = np.concatenate([np.tile(np.arange(count), repeats), np.arange(count, len(both.rewards))])
        steps = take(both, rng.permutation(rows))
        self.learner.update(
            steps.x, steps.rewards - self._origin, steps.next_x, terminated=steps.terminated, mask=steps.mask
        )
        return entries(steps)

    def _scaled(self, rows: sparse.csr_array) -> sparse.csr_array:
        return sparse.csr_array((rows.data * self._scales[rows.indices], rows.indices, rows.indptr), shape=rows.shape)

    def _penalty_rows(self, pile: Steps, steps: int) -> Steps:
        """The decay that is due over so many steps, in rows that are no larger than a transition's.

        They come with both signs and pay the current reward rate, which leaves that rate where it is.
        """
        due, size = steps * self._penalty, len(self._penalty)
        pairs = np.ceil(due / (2 * self._row_size)).astype(np.intp)
        columns = np.repeat(np.arange(size), 2 * pairs)
        count, each = len(columns), pile.next_x.shape[0] // len(pile.rewards)
        values = np.sqrt(due[columns] / (2 * pairs[columns]))
        values[::2] *= -1
        average = self.learner.algorithm.differential
        rate = _gains(pile, self.learner.target_weights * self._scales).mean() if average else 0.0
        return Steps(
            sparse.csr_array((values, columns.astype(np.int32), np.arange(count + 1, dtype=np.int32)), (count, size)),
            np.full(count, np.nan_to_num(rate)),
            sparse.csr_array((count * each, size)),
            np.ones(count, bool),
            None if pile.mask is None else np.ones((count, each), bool),
        )


def _settle(run: _Run, piles: Piles, rng: np.random.Generator, progress: Progress | None) -> str:
    """Compare the predictions each time that the steps have doubled, at the end of a pass."""
    pile = next(iter(piles))
    probes = take(pile, rng.permutation(len(pile.rewards))[:_PROBES])
    before, next_check = None, _FIRST_CHECK
    for done in _passes(run, piles, rng, progress):
        if run.learner.steps < next_check and done < 1:
            continue
        values, next_check = probes.x @ run.weights, 2 * run.learner.steps
        if run.learner.algorithm.differential:  # such values may drift by a constant
            values -= values.mean()
        tolerance = _STILL * (values.std() + pile.rewards.std()) + 1e-6 * np.abs(pile.rewards).max()
        if before is not None and np.sqrt(np.mean((values - before) ** 2)) <= tolerance:
            return "diverged" if run.learner.status == "diverged" else "converged"
        before = values
    return run.learner.status


def _passes(run: _Run, piles: Piles, rng: np.random.Generator, progress: Progress | None) -> Iterator[float]:
    """After each pass, the share of the allowance that is spent. It ends with that, or if the weights blow up."""
    work = 0
    for passes in itertools.count(1):
        for pile in piles:
            steps = run.learner.steps
            work += run.learn(pile, rng)
            done = min(work / _MOST_WORK, passes / _MOST_PASSES, 1.0)
            if run.learner.steps == steps:
                return
            if progress is not None:
                progress(done, 1.0)
        yield done
        if done == 1:
            return


def _gains(steps: Steps, weights: Floats) -> Floats:
    """Each step's reward plus its change in value. Their mean is the reward rate."""
    following = (steps.next_x @ weights).reshape(len(steps.rewards), -1)
    if steps.mask is not None:
        following = np.where(steps.mask, following, -np.inf)
    return steps.rewards + following.max(axis=1) - steps.x @ weights
