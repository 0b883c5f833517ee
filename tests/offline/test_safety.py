"""Policies that leave the logger only on evidence, and intervals that own up to what was not seen."""

import numpy as np
import pytest

import untriad as ut
from untriad.problems import optimal_values


def one_hot(states):
    return np.eye(30)[states[:, 0].astype(int)]


def bandit(means, behavior, rows, seed, **columns):
    rng = np.random.default_rng(seed)
    states = rng.integers(len(means), size=rows)
    actions = (behavior[states].cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
    rewards = means[states, actions] + rng.normal(size=rows)
    columns = {name: table[states, actions] for name, table in columns.items()}
    return ut.read_log(state=states, action=actions, reward=rewards, one_step=True, **columns)


@pytest.mark.parametrize("features", ["tabular", one_hot])
def test_a_good_logger_is_not_left_for_lucky_draws(features):
    for seed in range(10):
        best = np.eye(5)[np.random.default_rng(seed).integers(5, size=30)]
        behavior = 0.75 * best + 0.05
        model = ut.learn(bandit(0.5 * best, behavior, 1200, seed), discount=1, features=features)
        assert np.mean(model.predict(np.arange(30)) == best.argmax(axis=1)) >= 0.8  # as often as the logger


@pytest.mark.parametrize("features", ["tabular", one_hot])
def test_a_bad_logger_is_left_on_evidence(features):
    worst = np.eye(2)[np.arange(30) % 2]
    model = ut.learn(bandit(1 - worst, 0.8 * worst + 0.1, 12_000, 0), discount=1, features=features)
    assert (model.predict(np.arange(30)) != worst.argmax(axis=1)).all()
    low, high = model.estimate.improvement.interval
    assert 0.7 < low < 0.9 < high < 1.1
    assert not model.estimate.cautions


def test_noise_shows_no_improvement():
    logs = (bandit(np.zeros((30, 4)), np.full((30, 4), 0.25), 1000, seed) for seed in range(20))
    found = [ut.learn(log, discount=1).estimate for log in logs]
    held = [each for each in found if each.improvement.interval[0] < 0 < each.improvement.interval[1]]
    assert len(held) >= 19
    assert all(each.cautions[0].startswith("No improvement") for each in held)


@pytest.mark.parametrize("options", [{"discount": 0.95}, {"average_reward": True}])
def test_a_table_without_shrinkage_is_planned_as_its_own_model(options):
    rng = np.random.default_rng(0)
    states, actions = np.repeat(np.arange(8), 12), np.tile(np.arange(3), 32)
    rewards, following, chances = rng.normal(size=96), rng.integers(8, size=96), np.zeros((8, 3, 8))
    np.add.at(chances, (states, actions, following), 0.25)
    problem = ut.Problem(chances, np.bincount(3 * states + actions, rewards).reshape(8, 3) / 4, 0.95)
    log = ut.read_log(
        state=states, action=actions, reward=rewards, next_state=following, terminated=states < 0, episode=np.arange(96)
    )
    model, best = ut.learn(log, shrinkage=0, **options), optimal_values(problem, "average_reward" in options)
    assert model.predict(np.arange(8)).tolist() == best.policy.argmax(axis=1).tolist()
    if "discount" in options:
        assert model.values(np.arange(8)) @ problem.start == pytest.approx(best.value, abs=1e-6)


@pytest.mark.parametrize("features", ["tabular", one_hot])
def test_a_value_that_a_ridge_pulled_to_the_loggers_has_a_wide_interval(features):
    problem = ut.random_problem(30, 3, seed=1, successors=3)
    best, log = optimal_values(problem), ut.write_log(problem, episodes=400, time_limit=20)
    estimate = ut.evaluate(log, best.policy, discount=problem.discount, features=features, ridge=5.0)
    assert abs(estimate.value - estimate.logged_value) < 0.1 * (best.value - estimate.logged_value)
    assert estimate.interval[0] <= estimate.value < best.value < estimate.interval[1]


@pytest.mark.parametrize("features", ["tabular", one_hot])
def test_a_value_that_is_the_loggers_for_want_of_coverage_has_a_wide_interval(features):
    usual = np.eye(2)[np.arange(30) % 2]
    estimate = ut.evaluate(bandit(1 - usual, usual, 20_000, 0), 1 - usual, discount=1, features=features)
    assert estimate.value == pytest.approx(0, abs=0.05)
    assert estimate.interval[1] > 1


def test_logged_propensities_expose_what_the_state_leaves_out():
    rng = np.random.default_rng(0)
    sick = rng.random(20_000) < 0.5  # the sick are treated more often, and treatment does nothing
    treated = rng.random(20_000) < (chance := np.where(sick, 0.8, 0.2))
    columns = {"state": np.zeros(20_000, int), "action": 1 * treated, "reward": 1.0 - sick, "one_step": True}
    log = ut.read_log(**columns, propensity=np.where(treated, chance, 1 - chance))
    estimate = ut.evaluate(log, np.eye(2)[[1]], discount=1)
    assert (estimate.value, estimate.importance_sampling.value) == pytest.approx((0.2, 0.5), abs=0.02)
    assert estimate.interval[0] < 0.5 < estimate.interval[1]
    assert ut.learn(log, discount=1).estimate.importance_sampling.value == pytest.approx(0.5, abs=0.02)
    assert ut.evaluate(ut.read_log(**columns), np.eye(2)[[1]], discount=1).importance_sampling is None


def test_importance_sampling_agrees_on_a_share_of_the_episodes(monkeypatch):
    means, behavior = np.tile([0.0, 1.0], (30, 1)), np.tile([0.7, 0.3], (30, 1))
    log = bandit(means, behavior, 8000, 0, propensity=behavior)
    whole = ut.evaluate(log, "uniform", discount=1).importance_sampling
    monkeypatch.setattr("untriad.offline.estimator._SAMPLED_ROWS", 2000)
    part = ut.evaluate(log, "uniform", discount=1).importance_sampling
    assert all(each.interval[0] < 0.5 < each.interval[1] for each in (whole, part))
    assert np.ptp(part.interval) == pytest.approx(2 * np.ptp(whole.interval), rel=0.15)
