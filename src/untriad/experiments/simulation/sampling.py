"""A finite problem as the lotteries that the engine draws from."""

import numpy as np

from untriad._base.arrays import Floats
from untriad.algorithms import Algorithm, Control
from untriad.engine.sources import chain
from untriad.engine.state import unrolled
from untriad.problems import Problem


def importance_ratios(problem: Problem, algorithm: Algorithm) -> Floats:
    """ρ of each pair; 0 for one that the behavior never takes."""
    if not algorithm.state_values:
        return np.ones(problem.behavior.shape)
    behavior = problem.behavior
    return np.divide(problem.policy_for(algorithm), behavior, out=np.zeros(behavior.shape), where=behavior > 0)


def build_chain(problem: Problem, algorithm: Algorithm) -> chain.Chain:
    states, actions, transitions = problem.n_states, problem.n_actions, problem.transitions
    pairs = np.repeat(np.arange(states * actions), np.diff(transitions.indptr))
    steps = np.zeros(len(pairs), chain.OUTCOME)
    steps["row"] = pairs // actions if algorithm.state_values else pairs
    steps["next_state"], steps["reward"] = transitions.indices, problem.outcome_rewards
    steps["pair"] = pairs

    uniform = isinstance(algorithm, Control) and algorithm.epsilon is not None
    chances = transitions.data * (1.0 if uniform else problem.behavior.ravel()[pairs])
    possible = chances > 0
    lotteries = [(steps[possible], chances[possible], np.bincount(pairs[possible] // actions, minlength=states))]
    if isinstance(algorithm, Control) and algorithm.follows_target:
        lotteries.append((steps, transitions.data, np.diff(transitions.indptr)))
    for distribution in (problem.start if problem.sampling is None else problem.sampling, problem.start):
        firsts = np.zeros(np.count_nonzero(distribution), chain.OUTCOME)
        firsts["next_state"] = np.flatnonzero(distribution)
        lotteries.append((firsts, distribution[distribution > 0], np.array([len(firsts)])))
    outcomes, weights, counts = (np.concatenate(column) for column in zip(*lotteries, strict=True))
    starts = np.append(0, counts.cumsum()).astype(np.uint32)
    chain.add_aliases(starts, outcomes, weights)

    independent = problem.sampling is not None
    ending = chain.RESTART if algorithm.differential else chain.END
    arrivals = np.where(problem.terminal, ending, chain.REDRAW if independent else chain.CARRY_ON).astype(np.uint8)
    n_next = actions if algorithm.control else 1
    ratios = importance_ratios(problem, algorithm).ravel()
    return chain.Chain(starts, outcomes, arrivals, ratios, actions, n_next, independent, unrolled(n_next, 4))
