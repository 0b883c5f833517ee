"""What the compiled loop draws, against exact frequencies.

The rule here only adds up its goals, and θ stands still, so a tabular weight grows by frequency × mean goal.
"""

import numpy as np
import pytest
from plain import softmax

import untriad as ut
from untriad.algorithms import update

STEPS = 1_000_000
RANDOM = np.random.default_rng(0)
MOVES = RANDOM.dirichlet(np.ones(4), (4, 2))
REWARDS = RANDOM.uniform(1, 2, (4, 2, 4))
BEHAVIOR = np.array([[0.3, 0.7], [0.9, 0.1], [1.0, 0.0], [0.5, 0.5]])
POLICY = np.array([[0.6, 0.4], [0.7, 0.3], [1.0, 0.0], [0.2, 0.8]])
# State 1 has a tie, at 0, where the sparse form of θ does not round.
THETA = np.array([[1.0, 2.0], [0.0, 0.0], [-1.0, -2.0], [5.0, 4.0]])
START, SAMPLING, TERMINAL = np.array([0.8, 0, 0.2, 0]), np.array([0.1, 0.6, 0.3, 0]), np.arange(4) == 3
every_flow = pytest.mark.parametrize(
    "flow", [{}, {"terminal": TERMINAL}, {"sampling": SAMPLING}, {"terminal": TERMINAL, "sampling": SAMPLING}]
)


def goal(t):
    return update(x=t.rho * (t.reward + t.discount * t.next_target_value))


def tally(kind, theta, flow, **settings):
    algorithm = type("Tally", (kind,), {"rule": staticmethod(goal)})
    problem = ut.Problem(MOVES, REWARDS, 0.5, None, BEHAVIOR, POLICY, START, initial_weights=theta.ravel(), **flow)
    frozen = algorithm(step_size=1.0, ridge=0.0, target=ut.Periodic(2 * STEPS), **settings)
    return (ut.simulate(problem, frozen, steps=STEPS)[0].weights.reshape(theta.shape) - theta) / STEPS


def expected(behavior, values, flow, discount=0.5):
    """Each pair's frequency times its mean goal. At discount 1, the next episode follows on from a terminal state."""
    ends = flow.get("terminal", np.zeros(4, bool))
    moves = np.einsum("sa,sat->st", behavior, MOVES)
    moves = moves * ~ends + np.outer(moves @ ends, START)
    states = flow.get("sampling", START @ np.linalg.matrix_power(moves, 500))
    values = np.where(ends, START @ values if discount == 1 else 0, values)
    return states[:, None] * behavior * (MOVES * (REWARDS + discount * values)).sum(axis=2)


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=0.01, atol=0.002)
    np.testing.assert_array_equal(found == 0, wanted == 0)


@every_flow
@pytest.mark.parametrize(("kind", "discount"), [(ut.QEvaluation, 0.5), (ut.DifferentialQEvaluation, 1)])
def test_fixed_behavior(kind, discount, flow):
    assert_close(tally(kind, THETA, flow), expected(BEHAVIOR, (POLICY * THETA).sum(axis=1), flow, discount))


@every_flow
def test_importance_ratios(flow):
    ratios = POLICY / np.where(BEHAVIOR > 0, BEHAVIOR, 1)
    assert_close(tally(ut.TD, THETA[:, 0], flow), (ratios * expected(BEHAVIOR, THETA[:, 0], flow)).sum(axis=1))


@every_flow
@pytest.mark.parametrize("share", [0.6, 1.0])
def test_softmax_behavior(share, flow):
    behavior = (1 - share) * BEHAVIOR + share * np.array([softmax(row / 2) for row in THETA])
    found = tally(ut.QLearning, THETA, flow, softmax_share=share, temperature=2.0)
    assert_close(found, expected(behavior, THETA.max(axis=1), flow))


@every_flow
@pytest.mark.parametrize("epsilon", [0.0, 0.3, 1.0])
def test_epsilon_greedy_behavior_breaks_ties_evenly(epsilon, flow):
    behavior = epsilon / 2 + (1 - epsilon) * np.array([[0, 1], [0.5, 0.5], [1, 0], [1, 0]])
    assert_close(tally(ut.QLearning, THETA, flow, epsilon=epsilon), expected(behavior, THETA.max(axis=1), flow))
