"""A problem made ready for one kind of algorithm: what the kernel needs, and what its results are held against."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from untriad.algorithms import Algorithm, Control
from untriad.engine import dense, sparse
from untriad.engine.batch import Batch, Scales, configure
from untriad.engine.lanes import LANES
from untriad.engine.rows import sparse_rows
from untriad.engine.state import RUN, Floats
from untriad.engine.status import judge, settings_used
from untriad.problems import Problem, discount_of, true_values, visitation
from untriad.simulation.results import Run
from untriad.simulation.sampling import build_chain, importance_ratios

_SLICE = 2**26  # of `step_cost`, for one call of the kernel: about a twentieth of a second
_BUFFER = 2**20  # floats of recorded weights or predictions that are held at a time
_SPARSE_COST = 6  # dense entries that take as long as a sparse one
_MOST_FACTORED = 256  # features whose conditioning is worked out


class Experiment:
    def __init__(self, problem: Problem, algorithm: Algorithm) -> None:
        problem.check(algorithm)
        self.problem, self.algorithm = problem, algorithm
        self.discount = 1.0 if algorithm.differential else discount_of(problem)
        self.features, self.initial = problem.feature_matrix(algorithm), problem.initial(algorithm)
        self.truth = true_values(problem, algorithm)
        visits = visitation(problem)
        self.shares = visits.sum(axis=1) if algorithm.state_values else visits.ravel()
        self.live = ~np.repeat(problem.terminal, len(self.shares) // problem.n_states)
        self.chain = build_chain(problem, algorithm)

        same = algorithm.control or algorithm.state_values
        next_features = self.features if same else _averaging(problem.policy_for(algorithm)) @ self.features
        size = len(self.initial)
        widths = [_entries(matrix) / matrix.shape[0] for matrix in (self.features, next_features)]
        self.store = sparse if _SPARSE_COST * sum(widths) < 2 * size else dense
        self.rows = self._rows(self.features)
        self.next_rows = self.rows if same else self._rows(next_features)
        self.step_cost = 16 + (self.chain.n_next + 2) * int(min(size, _SPARSE_COST * max(widths)) + LANES)
        self.scales = self._scales(visits)

    def _rows(self, matrix: Any) -> Any:
        if self.store is sparse:
            return sparse.table(sparse_rows("features", csr_array(matrix), np.zeros(matrix.shape[1])), matrix.shape[1])
        return dense.table(matrix.toarray() if issparse(matrix) else matrix)

    def _scales(self, visits: Floats) -> Scales:
        problem = self.problem
        squares = np.asarray((self.features * self.features).sum(axis=1)) * self.live
        sizes = squares.reshape(problem.n_states, -1) * np.maximum(importance_ratios(problem, self.algorithm), 1)
        horizon = None
        ending = float(visits.ravel() @ (problem.transitions @ problem.terminal))
        if ending > 0 and not self.algorithm.differential:
            # The policy's episodes may be much longer than the behavior's.
            horizon = 1 / max(1 - self.discount, ending / 4)
        return Scales(
            mean_size=float((visits * sizes).sum()),
            peak_size=float(sizes.max()),
            peak_reward=float(np.abs(problem.outcome_rewards).max()),
            horizon=horizon,
            spread=_spread(self.features[self.shares > 0]),
        )

    def compile(self) -> None:
        self.run([self.algorithm], [0], np.zeros(1, np.int64), lambda steps: None)

    def run(
        self, algorithms: Sequence[Algorithm], seeds: Sequence[int], stops: np.ndarray, report: Callable[[int], None]
    ) -> tuple[list[Run], Floats]:
        """One run for each algorithm and seed, and their errors at each of `stops`.

        `report` hears of the steps done, many times a second, and may raise to end the runs.
        """
        records = {each: configure(each, self.discount, self.initial, self.scales) for each in set(algorithms)}
        batch = Batch(
            self.algorithm,
            np.frombuffer(bytearray().join(records[each].tobytes() for each in algorithms), RUN),
            seeds,
            self.initial,
            self.store,
        )
        count, size = len(seeds), len(self.initial)
        stride = max(_SLICE // (count * self.step_cost), 1)
        most = max(_BUFFER // (count * max(size, len(self.live))), 1)
        errors = np.empty((count, len(stops)))
        done = recorded = 0
        while recorded < len(stops):
            reach = stops[-1] if batch.runs["stopped"].all() else done + stride
            due = stops[recorded : min(np.searchsorted(stops, reach, side="right"), recorded + most)]
            out = np.empty((count, len(due), size + 1))
            batch.advance(self.chain, self.rows, self.next_rows, due if len(due) else np.array([reach]), out)
            if len(due):
                errors[:, recorded : recorded + len(due)] = self.errors(out.reshape(-1, size + 1)).reshape(count, -1)
                blown = batch.runs["stopped"][:, None] & (batch.runs["steps"][:, None] < due)
                errors[:, recorded : recorded + len(due)][blown] = np.inf
                reach = due[-1]
            report(count * int(reach - done))
            done, recorded = reach, recorded + len(due)
        return self._results(batch, seeds, out[:, -1]), errors

    def errors(self, estimates: Floats) -> Floats:
        """`‖Xw − truth‖₂` over non-terminal states. Differential values are first shifted by the best constant."""
        truth = self.truth.v if self.algorithm.state_values else self.truth.q.ravel()
        with np.errstate(all="ignore"):
            gaps = (self.features @ estimates[:, :-1].T - truth[:, None])[self.live]
            if self.algorithm.differential:
                gaps -= gaps.mean(axis=0)
            return np.sqrt(np.einsum("ij,ij->j", gaps, gaps))

    def values(self, estimates: Floats) -> Floats:
        """The estimated return from the start states, or the reward rate."""
        problem, algorithm = self.problem, self.algorithm
        if algorithm.differential:
            return estimates[:, -1]
        with np.errstate(all="ignore"):
            q = (self.features @ estimates[:, :-1].T).T.reshape(len(estimates), problem.n_states, -1)
            if algorithm.state_values:
                v = q[..., 0]
            elif not isinstance(algorithm, Control):
                v = (q * problem.policy_for(algorithm)).sum(axis=2)
            elif algorithm.soft:
                odds = np.exp((q - q.max(axis=2, keepdims=True)) / algorithm.temperature)
                v = (q * odds).sum(axis=2) / odds.sum(axis=2)
            else:
                v = q.max(axis=2)
            return v @ problem.start

    def _results(self, batch: Batch, seeds: Sequence[int], estimates: Floats) -> list[Run]:
        statuses = judge(batch, estimates, self.features, self.shares)
        values, errors = self.values(estimates), self.errors(estimates)
        return [
            Run(
                seed=seed,
                weights=estimates[index, :-1].copy(),
                reward_rate=float(estimates[index, -1]) if self.algorithm.differential else None,
                value=float(values[index]),
                error=float(errors[index]),
                ridge=float(batch.runs["ridge"][index]),
                status=statuses[index],
                steps=int(batch.runs["steps"][index]),
                settings=settings_used(batch, index),
            )
            for index, seed in enumerate(seeds)
        ]


def _averaging(policy: Floats) -> csr_array:
    """The S × S·A matrix that averages each state's rows under the policy."""
    states, actions = np.nonzero(policy)
    return csr_array(
        (policy[states, actions], (states, states * policy.shape[1] + actions)), (len(policy), policy.size)
    )


def _entries(matrix: Any) -> int:
    return int(matrix.nnz if issparse(matrix) else np.count_nonzero(matrix))


def _spread(features: Any) -> float | None:
    """The sum of XᵀX's eigenvalues over the least that is not 0: the number of features, if they are orthonormal."""
    if features.shape[1] > _MOST_FACTORED:
        return None
    gram = features.T @ features
    eigenvalues = np.linalg.eigvalsh(gram.toarray() if issparse(gram) else gram)
    real = eigenvalues[eigenvalues > 1e-12 * eigenvalues[-1]]
    return float(real.sum() / real[0]) if len(real) else None
