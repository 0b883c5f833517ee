"""Horizons on tables and fixed features, against plain backward induction."""

import numpy as np
import pytest
from drift import holds
from small_tables import empirical, one_hot, within

import untriad as ut
from untriad.offline.induction import sums_of_powers

PROBLEM = ut.random_problem(6, 2, seed=4, successors=3)
POLICY = np.random.default_rng(0).dirichlet([0.5, 0.5], 6)


@pytest.fixture(scope="module")
def log():
    return ut.write_log(PROBLEM, episodes=2000, time_limit=20)


def walk(rewards, following, episodes, steps, ends=()):
    """A log of random actions in a deterministic problem, from state 0."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        state = 0
        for action in rng.integers(rewards.shape[1], size=steps):
            after = following[state, action]
            rows.append((state, action, rewards[state, action], after, after in ends, episode))
            if (state := after) in ends:
                break
    names = "state", "action", "reward", "next_state", "terminated", "episode"
    return ut.read_log(**{name: np.array(each) for name, each in zip(names, zip(*rows, strict=True), strict=True)})


@pytest.mark.parametrize("features", ["tabular", one_hot(6)])
@pytest.mark.parametrize(("horizon", "discount"), [(1, 1), (2, 0.5), (12, 1), (20, 0.9), (700, 1), (5, 0)])
def test_the_value_is_that_of_the_logs_own_model(log, horizon, discount, features):
    exact = within(*empirical(log), POLICY, horizon, discount)
    options = {"horizon": horizon, "discount": discount, "features": features}
    assert ut.evaluate(log, POLICY, shrinkage=0, **options).value == pytest.approx(exact, rel=1e-6)
    estimate = ut.evaluate(log, POLICY, **options)
    assert estimate.value == pytest.approx(exact, abs=np.ptp(estimate.interval) / 10)
    assert (estimate.horizon, estimate.uncovered, estimate.status) == (horizon, 0, "converged")
    late = (discount ** np.arange(horizon))[20:].sum() / (discount ** np.arange(horizon)).sum()
    assert estimate.beyond_log == pytest.approx(late, abs=1e-6)


@pytest.mark.parametrize("horizon", [1, 7, 99_998])
def test_a_deterministic_cycle_is_valued_truly(horizon):
    rewards = np.array([[0.0, 1], [0, 5], [0, -2]])
    log = walk(rewards, np.array([[0, 1], [1, 2], [2, 0]]), 30, 10)
    estimate = ut.evaluate(log, 1, horizon=horizon)
    assert estimate.value == pytest.approx(np.resize(rewards[:, 1], horizon).sum(), rel=1e-5)


@pytest.mark.parametrize("policy", ["uniform", "logged"])
def test_a_long_horizon_may_pass_through_states_without_rows(policy):
    rng = np.random.default_rng(0)
    state, following, action = *rng.integers(30, size=(2, 12)), rng.integers(3, size=12)
    steps = {"state": state, "action": action, "reward": rng.random(12), "next_state": following}
    log = ut.read_log(**steps, terminated=state < 0, episode=np.arange(12))
    estimate = ut.evaluate(log, policy, horizon=5000, features="tabular")
    assert 0 < estimate.interval[0] < estimate.value < estimate.interval[1] < 5000
    assert estimate.beyond_log == pytest.approx(1 - 1 / 5000, abs=1e-5)


def test_a_long_horizon_agrees_with_none(log):
    limited, unlimited = (ut.evaluate(log, POLICY, discount=0.9, horizon=each) for each in (100_000, None))
    assert (limited.value, *limited.interval) == pytest.approx((unlimited.value, *unlimited.interval), abs=2e-3)
    assert limited.beyond_log == pytest.approx(unlimited.beyond_log) == pytest.approx(0.9**20)


@pytest.mark.parametrize("horizon", [3, 60])
def test_intervals_hold_the_truth_without_being_wide(horizon):
    truth = within(PROBLEM, None, PROBLEM.start, POLICY, horizon, 1)
    logs = (ut.write_log(PROBLEM, episodes=60, time_limit=15, seed=seed) for seed in range(30))
    found = [ut.evaluate(log, POLICY, horizon=horizon) for log in logs]
    assert sum(holds(each, truth) for each in found) >= 27
    assert np.mean([np.ptp(each.interval) for each in found]) < 6 * np.std([each.value for each in found])


def test_only_decisions_within_the_horizon_can_be_uncovered():
    log = walk(np.ones((4, 2)), np.array([[1, 1], [2, 2], [3, 3], [3, 3]]), 30, 2)
    shares = [ut.evaluate(log, "uniform", horizon=each).uncovered for each in (1, 2, 3)]
    assert shares == pytest.approx([0, 0, 1 / 3], abs=1e-3)


@pytest.mark.parametrize("horizon", [None, 500])
def test_a_policy_that_outlasts_every_episode_goes_beyond_the_log(horizon):
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=(4000, 10))
    ended = rng.random(actions.shape) < np.where(actions, 0.1, 0.5)
    kept = ended.cumsum(axis=1) - ended == 0
    episode = kept.nonzero()[0]
    log = ut.read_log(
        state=0 * episode,
        action=actions[kept],
        reward=1.0 + 0 * episode,
        next_state=0 * episode,
        terminated=ended[kept],
        episode=episode,
    )
    assert ut.evaluate(log, 1, discount=1, horizon=horizon).beyond_log == pytest.approx(0.9**10, abs=0.04)


def test_nothing_lies_beyond_episodes_of_one_length():
    log = walk(np.ones((30, 2)), np.arange(1, 31).repeat(2).reshape(30, 2), 20, 30, ends=[30])
    assert ut.evaluate(log, "uniform", discount=1).beyond_log == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("features", ["tabular", one_hot(2)])
@pytest.mark.parametrize(("horizon", "action", "value"), [(1, 0, 1), (2, 0, 2), (12, 1, 20)])
def test_a_policy_invests_only_if_the_horizon_repays_it(horizon, action, value, features):
    log = walk(np.array([[1.0, -2], [2, 2]]), np.array([[0, 1], [1, 1]]), 90, 6)
    model = ut.learn(log, horizon=horizon, features=features)
    assert model.predict(np.array([0])).tolist() == [action]
    assert (model.estimate.value, model.estimate.horizon) == (pytest.approx(value, abs=1e-2), horizon)
    assert holds(model.estimate.improvement, value - within(*empirical(log), np.full((2, 2), 0.5), horizon, 1))


def test_a_prize_that_is_just_out_of_reach_is_not_sought():
    following = np.array([[0, 1], [2, 2], [3, 3], [0, 0]])
    log = walk(np.array([[1.0, 0], [0, 0], [0, 0], [100, 100]]), following, 90, 12)
    assert [ut.learn(log, horizon=each).predict(np.array([0]))[0] for each in (3, 4)] == [0, 1]


def test_features_that_blow_up_within_the_horizon_get_a_ridge():
    state = np.tile([0.5, -0.5], 50)
    steps = {"state": state, "action": 0 * state, "reward": 1.0 * (state > 0), "next_state": 3 * state}
    log = ut.read_log(**steps, terminated=state == 0, episode=np.arange(100))
    assert ut.evaluate(log, "uniform", horizon=5000, features="linear", ridge=0).status == "diverged"
    estimate = ut.evaluate(log, "uniform", horizon=5000, features="linear")
    assert (estimate.value, estimate.ridge > 0) == (pytest.approx(2500), True)


@pytest.mark.parametrize("size", [5, 600])
@pytest.mark.parametrize("seed", range(6))
def test_sums_skip_the_steps_that_repeat(seed, size):
    rng, calls = np.random.default_rng(seed), []
    matrix = rng.dirichlet(np.ones(5), 5) if seed % 2 else np.eye(5)[rng.permutation(5)]
    matrix, terms = matrix * [1, 0.999, -1][seed % 3], [rng.normal(size=(5, size // 5))]
    for _ in range(4999):
        terms.append(matrix @ terms[-1])
    found = sums_of_powers(lambda each: calls.append(1) or matrix @ each, terms[0], [5000, 1, 77, 0])
    for count, total in found.items():
        assert total == pytest.approx(np.array(terms)[:count].sum(axis=0), rel=1e-6, abs=1e-6)
    assert len(calls) < 150


@pytest.mark.parametrize("call", [ut.learn, lambda log, **options: ut.compare(log, ["uniform"], **options)])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"horizon": 0}, "horizon must be"),
        ({"horizon": 2.5}, "horizon must be"),
        ({"horizon": "12"}, "horizon must be"),
        ({"horizon": 10**9}, "horizon must be"),
        ({"horizon": 5, "average_reward": True}, "not both"),
        ({"horizon": 5, "solver": "stream"}, "stream solver cannot"),
    ],
)
def test_a_bad_horizon_names_the_cause(log, call, options, cause):
    with pytest.raises(ut.InputError, match=cause):
        call(log, **options)
