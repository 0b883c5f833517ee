"""Transitions of a finite problem as arguments for `Learner.update`, drawn independently from its visitation."""

import numpy as np
from scipy import sparse

import untriad as ut
from untriad.algorithms import make_algorithm
from untriad.problems import visitation


def _draw(rng, table, rows):
    return (rng.random(len(rows))[:, None] > table.cumsum(axis=1)[rows, :-1]).sum(axis=1)


def learn_from_stream(problem, algorithm, steps, seed=0):
    algorithm = make_algorithm(algorithm)
    rng, (states, actions) = np.random.default_rng(seed), problem.behavior.shape
    x = sparse.csr_array(problem.feature_matrix(algorithm)).toarray()
    pairs = rng.choice(states * actions, steps, p=visitation(problem).ravel())
    after = _draw(rng, problem.transitions.toarray(), pairs)
    extras = {"terminated": problem.terminal[after]}
    if algorithm.differential:
        after = np.where(extras.pop("terminated"), rng.choice(states, steps, p=problem.start), after)
    if algorithm.state_values:
        extras["rho"] = problem.policy.ravel()[pairs] / problem.behavior.ravel()[pairs]
        here, there = x[pairs // actions], x[after]
    else:
        by_state = x.reshape(states, actions, -1)
        here, there = (
            x[pairs],
            (by_state if algorithm.control else np.einsum("sa,sad->sd", problem.policy, by_state))[after],
        )
    learner = ut.Learner(algorithm, x.shape[1], problem.discount, initial_weights=problem.initial(algorithm))
    learner.update(here, problem.rewards.ravel()[pairs], there, **extras)
    return learner
