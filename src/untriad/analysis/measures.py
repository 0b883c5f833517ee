"""How an estimate is held against a problem's truth. An estimate is a row of weights, then the reward rate."""

import numpy as np

from untriad.algorithms import Algorithm, Control
from untriad.problems import Problem, true_values
from untriad.problems.tables import Flags, Floats


def truth_of(problem: Problem, algorithm: Algorithm) -> tuple[Floats, Flags]:
    """The true value of each row of the feature matrix, and which rows are not terminal."""
    values = true_values(problem, algorithm)
    truth = values.v if algorithm.state_values else values.q.ravel()
    return truth, ~np.repeat(problem.terminal, len(truth) // problem.n_states)


def errors(problem: Problem, algorithm: Algorithm, estimates: Floats) -> Floats:
    """`‖Xw − truth‖₂` over non-terminal states. Differential values are first shifted by the best constant."""
    truth, live = truth_of(problem, algorithm)
    with np.errstate(all="ignore"):
        gaps = (problem.feature_matrix(algorithm) @ estimates[:, :-1].T - truth[:, None])[live]
        if algorithm.differential:
            gaps -= gaps.mean(axis=0)
        return np.sqrt(np.einsum("ij,ij->j", gaps, gaps))


def values(problem: Problem, algorithm: Algorithm, estimates: Floats) -> Floats:
    """The estimated return from the start states, or the reward rate."""
    if algorithm.differential:
        return estimates[:, -1]
    with np.errstate(all="ignore"):
        q = (problem.feature_matrix(algorithm) @ estimates[:, :-1].T).T.reshape(len(estimates), problem.n_states, -1)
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
