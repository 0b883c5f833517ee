"""Learned policies against the truth, and the faults that they are known for."""

import numpy as np
import pytest
from scipy import sparse

import untriad as ut
from untriad.offline import estimator
from untriad.problems import optimal_values, policy_values


def drifting(rows, constant=0.0):
    """A point on a line that the actions push, and that pays for being near 0."""
    rng = np.random.default_rng(0)
    states, actions = rng.uniform(-1, 1, rows), rng.integers(2, size=rows)
    following = 0.5 * states + 0.4 * (2 * actions - 1)
    return ut.read_log(
        state=states,
        action=actions,
        reward=constant - following**2 + 0.05 * rng.normal(size=rows),
        next_state=following,
        terminated=np.zeros(rows, bool),
        episode=np.arange(rows),
    )


def test_one_random_stream_gives_nearly_the_best_rate():
    problem = ut.load_problem("access-control")
    model = ut.learn(ut.write_log(problem, steps=500_000), average_reward=True)
    worth = policy_values(problem, np.eye(2)[model.predict(np.arange(problem.n_states)).astype(int)], True).value
    assert worth > 0.99 * optimal_values(problem, True).value
    assert model.estimate.interval[0] < worth < model.estimate.interval[1]


def test_the_value_is_held_out_and_saved(tmp_path):
    rng = np.random.default_rng(0)  # every policy is worth 0, but the best of ten noisy means is about 0.7
    states, actions = rng.integers(100, size=5000), rng.integers(10, size=5000)
    log = ut.read_log(state=states, action=actions, reward=rng.normal(size=5000), one_step=True)
    model = ut.learn(log, discount=1, shrinkage=0)
    assert model.values(np.arange(100)).mean() > 0.5
    assert abs(model.estimate.value) < 0.15
    assert ut.learn(log, discount=1).estimate.shrinkage >= 100
    model.save(tmp_path / "model.npz")
    assert ut.load_model(tmp_path / "model.npz").info["value"] == model.estimate.value


@pytest.mark.parametrize("rewards", [(-5.0, -1.0), (5.0, 1.0)])
def test_an_untried_action_is_never_preferred(rewards):
    log = ut.read_log(state=["a", "b"] * 20, action=[7, 2] * 20, reward=list(rewards) * 20, one_step=True)
    assert ut.learn(log, discount=1).predict(["a", "b"]).tolist() == [7, 2]


def test_a_mask_holds_in_the_target():
    # In state 1 the second action pays 10, but it is forbidden to those who come from state 0.
    log = ut.read_log(
        state=np.tile([0, 1, 1], 30),
        action=np.tile([0, 0, 1], 30),
        reward=np.tile([0.0, 1.0, 10.0], 30),
        next_state=np.ones(90, int),
        terminated=np.tile([False, True, True], 30),
        episode=np.arange(90),
        mask=np.tile([[True, False], [True, True], [True, True]], (30, 1)),
        next_mask=np.tile([True, False], (90, 1)),
    )
    assert ut.learn(log, discount=1).q_values(0)[0] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("ridge", ["auto", 0.01])
@pytest.mark.parametrize("features", ["rbf", "tiles"])
def test_a_constant_added_to_the_rewards_keeps_the_policy(features, ridge):
    states = np.linspace(-0.9, 0.9, 10)
    low, high = (ut.learn(drifting(1500, each), discount=0.8, features=features, ridge=ridge) for each in (-100, 0))
    assert low.predict(states).tolist() == high.predict(states).tolist()
    assert low.predict(states[[0, 2, -3, -1]]).tolist() == [1, 1, 0, 0]
    assert low.q_values(states) + 500 == pytest.approx(high.q_values(states), abs=1e-3)


def test_a_log_too_large_to_hold_gives_the_same_answers(monkeypatch):
    log, states = drifting(4000), np.linspace(-1, 1, 9)
    options = {"discount": 0.8, "features": "fourier", "shrinkage": 1}
    held, value = ut.learn(log, **options), ut.evaluate(log, "uniform", **options)
    monkeypatch.setattr(estimator, "_HELD_BYTES", 200_000)
    passed = ut.learn(log, **options)
    assert passed.q_values(states) == pytest.approx(held.q_values(states), abs=1e-4)
    assert "come from a random" in passed.estimate.cautions[-1]
    assert ut.evaluate(log, "uniform", **options).interval == pytest.approx(value.interval)


def test_one_seed_settles_everything():
    first, second = (ut.learn(drifting(500), discount=0.8, features="rbf", seed=3) for _ in range(2))
    assert first.info == second.info
    assert np.array_equal(first.weights, second.weights)


def test_one_episode_gives_a_model_but_no_value():
    log = ut.read_log(state=[0, 1], action=[0, 1], reward=[0.0, 1.0], terminated=[False, True], episode=[0, 0])
    model = ut.learn(log, discount=1)
    assert model.predict([0, 1]).tolist() == [0, 1]
    assert model.info["value"] is None
    assert "too short" in model.estimate.cautions[0]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_features_without_a_constant_give_true_values(form, tmp_path):
    rng = np.random.default_rng(0)
    states, actions = rng.uniform(-1, 1, (2000, 1)), rng.integers(2, size=2000)
    log = ut.read_log(state=states, action=actions, reward=5 + (2 * actions - 1) * states[:, 0], one_step=True)

    def own(states):
        return form(states)

    model = ut.learn(log, discount=1, features=own)
    model.save(tmp_path / "model.npz")
    for each in (model, ut.load_model(tmp_path / "model.npz", features=own)):
        assert each.q_values([[0.5], [0.0]]) == pytest.approx(np.array([[4.5, 5.5], [5, 5]]), abs=1e-2)


def test_tiles_of_many_columns_are_solved_exactly():
    rng = np.random.default_rng(0)
    states, actions = rng.uniform(-1, 1, (3000, 6)), rng.integers(2, size=3000)
    log = ut.read_log(state=states, action=actions, reward=(2 * actions - 1) * states[:, 0], one_step=True)
    model = ut.learn(log, discount=1, features="tiles")
    assert (model.estimate.solver, model.estimate.status) == ("batch", "converged")
    assert np.mean(model.predict(states) == (states[:, 0] > 0)) > 0.9
