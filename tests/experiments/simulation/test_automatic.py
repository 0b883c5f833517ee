"""With automatic steps every algorithm finds its fixed point, at any scale."""

import json
from pathlib import Path

import numpy as np
import pytest
from fixed_points import fixed_point

import untriad as ut
from untriad.algorithms import ALGORITHMS, make_algorithm
from untriad.problems import policy_values

DATA = Path(__file__).parents[2] / "data"
ROWS = json.loads((DATA / "small-problem.fixed-points.json").read_text())
ACTION_VALUES = sorted({row["algorithm"] for row in ROWS})


def assert_reaches(problem, algorithm, weights, rate):
    (run,) = ut.simulate(problem, algorithm, steps=2_000_000)
    assert np.linalg.norm(run.weights - weights) < 0.02 * np.linalg.norm(weights)
    assert run.reward_rate == (None if rate is None else pytest.approx(rate, rel=0.02))
    assert run.status == "converged"


@pytest.mark.parametrize(("features", "rewards"), [(1, 1), (1e3, 1e-3), (1e-3, 1e3), (1e-3, 1e-3)])
@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row['algorithm']}-{row['ridge']}-{row['softmax_share']}")
def test_reference_fixed_points(row, features, rewards):
    plain = ut.load_problem(DATA / "small-problem.json")
    problem = plain.replace(features=plain.features * features, rewards=plain.rewards * rewards)
    options = {"ridge": row["ridge"] * features**2}
    if ALGORITHMS[row["algorithm"]].control:
        options |= {"temperature": rewards, "softmax_share": row["softmax_share"]}
    weights, rate = np.array(row["weights"]) * rewards / features, row["reward_rate"] and row["reward_rate"] * rewards
    assert_reaches(problem, make_algorithm(row["algorithm"], **options), weights, rate)


@pytest.mark.parametrize("name", ACTION_VALUES)
@pytest.mark.parametrize(("seed", "discount"), [(0, 0.9), (1, 0.9), (3, 0.99)])
def test_random_problems(name, seed, discount):
    problem = ut.random_problem(6, 3, 4, seed=seed, discount=discount)
    problem = problem.replace(rewards=problem.rewards + 1)  # keeps the reward rate away from 0
    algorithm = make_algorithm(name, ridge=0.0)
    assert_reaches(problem, algorithm, *fixed_point(problem, algorithm))


def test_access_control_policy_is_nearly_optimal():
    problem = ut.load_problem("access-control")
    (run,) = ut.simulate(problem, "differential-q-learning", steps=2_000_000)
    greedy = np.eye(2)[run.weights.reshape(-1, 2).argmax(axis=1)]
    assert policy_values(problem, greedy, average_reward=True).value > 0.99 * 2.7476419506
