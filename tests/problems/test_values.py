import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from untriad._base.errors import InputError
from untriad.algorithms import QLearning
from untriad.problems import Problem, check_learnable, optimal_values, policy_values, random_problem, visitation


def awkward(seed, discount=0.9):
    """Few successors make for periodic chains, transient states and several closed classes; whole rewards for ties."""
    rng = np.random.default_rng(seed)
    problem = random_problem(5, 2, seed=seed, discount=discount, successors=1 + (seed % 3 == 0))
    terminal = np.arange(5) < (seed % 2 or discount == 1)
    return problem.replace(rewards=rng.integers(-2, 2, (5, 2)), terminal=terminal, start=rng.dirichlet(np.ones(5)))


def deterministic_policies(problem):
    choices = itertools.product(range(problem.n_actions), repeat=problem.n_states)
    return [np.eye(problem.n_actions)[list(choice)] for choice in choices]


def chain_of(problem, policy):
    table = problem.transitions.toarray().reshape(problem.n_states, problem.n_actions, -1)
    return np.einsum("sa,sat->st", policy, table), (policy * problem.rewards).sum(axis=1)


def limit(chain):
    """The Cesàro limit, as a high power of the lazy chain."""
    power = (chain + np.eye(len(chain))) / 2
    for _ in range(40):
        power = power @ power
        power /= power.sum(axis=1, keepdims=True)
    return power


def restarting(problem, policy):
    chain, rewards = chain_of(problem, policy)
    return chain * ~problem.terminal + np.outer(chain @ problem.terminal, problem.start), rewards


@pytest.mark.parametrize("seed", range(20))
def test_discounted_values_match_enumeration(seed):
    problem = awkward(seed)
    policies = [problem.policy, *deterministic_policies(problem)]
    chains = [chain_of(problem, policy) for policy in policies]
    exact = [np.linalg.solve(np.eye(5) - 0.9 * chain, rewards) for chain, rewards in chains]
    assert_allclose(policy_values(problem, problem.policy).v, exact[0], atol=1e-10)
    best = optimal_values(problem)
    assert_allclose(best.v, np.max(exact, axis=0), atol=1e-8)
    assert_allclose(best.q.ravel(), problem.rewards.ravel() + 0.9 * problem.transitions @ best.v, atol=1e-8)
    assert best.value == pytest.approx(policy_values(problem, best.policy).value, abs=1e-8)


@pytest.mark.parametrize("seed", range(40))
def test_average_reward_matches_enumeration(seed):
    problem, rates = awkward(seed), []
    for number, policy in enumerate([problem.policy, *deterministic_policies(problem)]):
        chain, rewards = restarting(problem, policy)
        gains = (power := limit(chain)) @ rewards
        rates.append(problem.start @ gains)
        if number % 11 == 0:
            values, live = policy_values(problem, policy, average_reward=True), ~problem.terminal
            assert values.value == pytest.approx(rates[-1], abs=1e-9)
            assert_allclose(values.v[live], (rewards - gains + chain @ values.v)[live], atol=1e-9)
            assert_allclose((power if live.all() else problem.start) @ values.v, 0, atol=1e-9)
            assert_allclose(visitation(problem, policy), (problem.start @ power)[:, None] * policy, atol=1e-9)
    assert optimal_values(problem, average_reward=True).value == pytest.approx(max(rates), abs=1e-9)


@pytest.mark.parametrize("seed", range(40))
def test_discount_one_matches_value_iteration_on_costs(seed):
    """With no positive reward, value iteration from 0 reaches the optimum, or falls for ever."""
    problem = awkward(seed, discount=1)
    problem = problem.replace(rewards=np.minimum(problem.rewards, 0))
    table, ends, v = problem.transitions.toarray().reshape(5, 2, 5), problem.terminal, np.zeros(5)
    for _ in range(3000):
        v, ends = (problem.rewards + table @ v).max(axis=1), (table @ ends).any(axis=1)
    if ends.all():
        assert_allclose(optimal_values(problem).v, v, atol=1e-6)
    else:
        with pytest.raises(InputError, match=f"from state {ends.argmin()} no choice"):
            check_learnable(problem, QLearning())


def test_a_loop_with_a_reward_is_allowed_if_it_loses_overall():
    transitions = np.eye(3)[[[1, 2], [0, 2], [2, 2]]]
    problem = Problem(transitions, [[1, 0], [-2, 0], [0, 0]], 1, terminal=[0, 0, 1])
    assert optimal_values(problem).v.tolist() == [1, 0, 0]
    with pytest.raises(InputError, match="not finite"):
        policy_values(problem, [[1, 0]] * 3)


def test_a_trap_that_cannot_be_reached_does_not_matter():
    problem = Problem(np.eye(3)[[[2], [1], [2]]], [[3], [-1], [0]], 1, terminal=[0, 0, 1], start=[1, 0, 0])
    assert optimal_values(problem).value == 3


def test_sampling_replaces_the_chain():
    problem = random_problem(2, 2, seed=0).replace(sampling=[0.2, 0.8], behavior=None)
    assert_allclose(visitation(problem), [[0.1, 0.1], [0.4, 0.4]])


def test_a_long_random_walk_has_its_known_duration():
    n = 2000
    steps = sparse.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(n + 1, n + 1))
    states = np.arange(n + 1)
    problem = Problem(steps, np.ones((n + 1, 1)), 1, terminal=states % n == 0, start=states == n // 2)
    assert_allclose(optimal_values(problem).v, states * (n - states), rtol=1e-8)
    assert_allclose(visitation(problem)[:, 0], np.minimum(states, n - states) * 4 / n**2, atol=1e-12)


def test_states_too_rare_for_floating_point_do_not_spoil_the_rest():
    n = 1000
    steps = 0.1 * np.eye(n)[np.maximum(np.arange(n) - 1, 0)] + 0.9 * np.eye(n)[np.minimum(np.arange(n) + 1, n - 1)]
    shares = visitation(Problem(steps[:, None], np.zeros((n, 1))))
    assert_allclose(shares[-2:, 0], [8 / 81, 8 / 9])


@pytest.mark.parametrize("average_reward", [False, True])
@pytest.mark.parametrize(("states", "successors"), [(300, None), (500, 1), (20_000, 3)])
def test_large_problems_satisfy_the_optimality_equation(states, successors, average_reward):
    problem = random_problem(states, 3, seed=0, discount=0.999, successors=successors)
    best = optimal_values(problem, average_reward)
    ahead = (problem.transitions @ best.v).reshape(states, 3)
    q = problem.rewards + (ahead - best.value if average_reward else 0.999 * ahead)
    assert_allclose(q.max(axis=1), best.v, atol=1e-8)
    assert optimal_values(problem, average_reward) is best
