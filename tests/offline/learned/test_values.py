import numpy as np
import pytest
from drift import DISCOUNT, drift, holds, offers, treat, worth

import untriad as ut
from untriad.offline.learned import sample


@pytest.fixture(scope="module")
def log():
    return ut.read_log(drift(idle=3))


def width(estimate):
    return estimate.interval[1] - estimate.interval[0]


@pytest.mark.parametrize(("policy", "chance"), [(treat, 1.0), ("uniform", 0.5), ("logged", 0.5)])
def test_values_match_the_closed_form(log, policy, chance):
    estimate = ut.evaluate(log, policy, discount=DISCOUNT)
    assert (estimate.features, estimate.status) == ("learned", "converged")
    assert estimate.value == pytest.approx(worth(chance), abs=0.8)
    assert estimate.logged_value == pytest.approx(worth(0.5), abs=0.6)
    assert holds(estimate, worth(chance))
    assert width(estimate) < 4


def test_average_reward(log):
    estimate = ut.evaluate(log, treat, average_reward=True)
    assert estimate.value == pytest.approx(0.5 / 0.2 - 0.3, abs=0.2)
    assert holds(estimate, 2.2)


def test_a_horizon_far_longer_than_any_path(log):
    assert ut.evaluate(log, treat, discount=0.9999).value == pytest.approx(worth(1, 0.9999), rel=0.1)


def test_endings_act_as_a_discount():
    columns = drift(episodes=1500, length=80, ending=0.2)
    estimate = ut.evaluate(columns, treat, discount=1)
    assert estimate.value == pytest.approx(worth(1, 0.8), abs=0.6)
    assert holds(estimate, worth(1, 0.8))
    # An ending leads to a start, so the rate is an episode's return over its length.
    assert ut.evaluate(columns, treat, average_reward=True).value == pytest.approx(worth(1, 0.8) / 5, abs=0.1)


def test_one_long_episode():
    estimate = ut.evaluate(drift(episodes=1, length=5000), "uniform", average_reward=True)
    assert estimate.value == pytest.approx(1.1, abs=0.1)
    assert holds(estimate, 1.1)


def test_a_policy_that_knows_only_the_logged_states_is_imitated():
    columns = drift()
    known = {*columns["state"][:, 0], *columns["next_state"][:, 0]}

    def fussy(states):
        return [{True: 1}[level in known] for level in states[:, 0]]

    by_column = ut.read_log(columns | {"plan": np.ones(8000, int)}, policy_column="plan")
    for estimate in (ut.evaluate(by_column, policy, discount=DISCOUNT) for policy in (fussy, None)):
        assert estimate.value == pytest.approx(worth(1), abs=0.8)


def test_a_policys_own_failure_reaches_the_user(log):
    with pytest.raises(ZeroDivisionError):
        ut.evaluate(log, lambda states: 1 // 0, discount=DISCOUNT)


def test_idle_columns_and_sharp_edges_do_not_blur_a_value():
    columns, pays = offers()
    log = ut.read_log(columns | {"plan": 1 * pays}, policy_column="plan")
    estimate = ut.evaluate(log, None, discount=1)
    assert estimate.value == pytest.approx(0.5, abs=0.03)
    assert estimate.importance_sampling.value == pytest.approx(0.5, abs=0.05)
    assert width(estimate) < 0.1
    assert not estimate.cautions


def test_logged_propensities_undo_a_cause_that_the_state_lacks():
    rng = np.random.default_rng(0)
    frail = rng.random(20_000) < 0.5
    chance = np.where(frail, 0.85, 0.15)
    action = (rng.random(20_000) < chance) * 1
    columns = {"state": rng.normal(size=20_000), "action": action, "reward": 0.5 * action - 2.0 * frail}
    log = ut.read_log(columns | {"propensity": np.where(action, chance, 1 - chance)}, one_step=True)
    estimate = ut.evaluate(log, treat, discount=1)
    assert estimate.value == pytest.approx(-0.5, abs=0.06)  # the treated rows' mean is -1.2
    assert holds(estimate, -0.5)


def test_actions_that_the_logger_never_took_widen_the_interval():
    rng = np.random.default_rng(0)
    size = rng.normal(size=5000)
    # Action 1 is taken only above 0. Below, it would cost what it pays there.
    columns = {"state": size, "action": (size > 0) * 1, "reward": (size > 0) + rng.normal(0, 1, 5000)}
    estimate = ut.evaluate(ut.read_log(columns, one_step=True), treat, discount=1)
    assert estimate.uncovered == pytest.approx(0.5, abs=0.1)
    assert "does not cover" in estimate.cautions[0]
    assert width(estimate) > 0.7


def test_states_that_the_log_never_reached_widen_the_interval(log):
    rarely = ut.read_log(drift(treating=lambda level: np.where(level < 0.5, 0.3, 0.02)))
    far, near = (ut.evaluate(each, treat, discount=DISCOUNT) for each in (rarely, log))
    assert far.uncovered > 0.2 > near.uncovered
    assert width(far) > 2 * width(near)
    assert holds(far, worth(1))


@pytest.mark.parametrize(("scale", "shift"), [(1e30, 0.0), (1e-30, 0.0), (1.0, 1e6)])
def test_units_do_not_matter(scale, shift):
    columns = drift(episodes=200)
    columns |= {name: scale * columns[name] + shift for name in ("state", "next_state", "reward")}
    value = ut.evaluate(columns, treat, discount=DISCOUNT).value
    assert (value - shift / (1 - DISCOUNT)) / scale == pytest.approx(worth(1), abs=1.2)


def test_a_constant_reward():
    estimate = ut.evaluate(drift(episodes=50) | {"reward": np.full(1000, 2.0)}, treat, discount=DISCOUNT)
    assert (estimate.value, *estimate.interval) == pytest.approx((20, 20, 20))


def test_every_row_counts_when_the_learners_hold_only_some(monkeypatch):
    monkeypatch.setattr(sample, "_MOST_ROWS", 2000)
    estimate = ut.evaluate(offers(rows=40_000, idle=0)[0], lambda states: np.zeros(len(states), int), discount=1)
    assert holds(estimate, 0.0)
    assert width(estimate) < 2 * 1.96 * 0.5 / np.sqrt(20_000) * 3  # 2,000 rows would give 4.5 times the least


def test_the_seed_settles_everything_and_progress_only_rises():
    heard = []
    first = ut.evaluate(drift(50), treat, discount=DISCOUNT, progress=lambda done, total: heard.append(done / total))
    again = ut.read_log(drift(50))
    ut.evaluate(again, "uniform", discount=0.5)
    assert ut.evaluate(again, treat, discount=DISCOUNT).to_dict() == first.to_dict()
    assert heard == sorted(heard)
    assert (heard[0], heard[-1]) == (0, 1)
    assert len(set(heard)) > 10


def test_a_given_ridge_is_used(log):
    assert ut.evaluate(log, "uniform", discount=DISCOUNT, ridge=0.5).ridge == 0.5


@pytest.mark.parametrize("options", [{"solver": "stream"}, {"shrinkage": 3}])
def test_settings_of_fixed_features_are_refused(log, options):
    with pytest.raises(ut.InputError, match="Learned features choose their own"):
        ut.evaluate(log, "uniform", discount=DISCOUNT, features="learned", **options)


@pytest.mark.parametrize("seed", range(8))
def test_tiny_and_odd_logs_give_an_answer_that_the_rewards_allow(seed):
    rng = np.random.default_rng(seed)
    episodes = int(rng.choice([1, 3, 12, 70]))
    columns = drift(episodes, 400, seed, ending=0.8 if episodes == 70 else 0.03 * (episodes > 1))
    columns["action"] = rng.integers(rng.choice([1, 2, 30]), size=len(columns["action"]))
    task = [{"discount": 0.0}, {"discount": 0.95}, {"average_reward": True}][seed % 3]
    steps = 1 / (1 - task.get("discount", 0))
    for estimate in (ut.evaluate(columns, "uniform", **task), ut.learn(columns, **task).estimate):
        low, high = estimate.interval
        assert min(columns["reward"]) * steps - 1e-9 <= low <= estimate.value <= high
        assert high <= max(columns["reward"]) * steps + 1e-9


def test_a_gap_is_information():
    columns, rng = drift(), np.random.default_rng(1)
    gaps = rng.random((400, 21)) < 0.2  # in a second column, where each is worth 1
    second = np.where(gaps, np.nan, rng.normal(size=gaps.shape))
    columns["state"] = np.column_stack([columns["state"], second[:, :-1].ravel()])
    columns["next_state"] = np.column_stack([columns["next_state"], second[:, 1:].ravel()])
    columns["reward"] += gaps[:, :-1].ravel()
    model = ut.learn(columns, discount=DISCOUNT)
    assert model.estimate.value == pytest.approx(worth(1) + 0.2 / (1 - DISCOUNT), abs=0.8)
    assert model.values([0.5, np.nan]) - model.values([0.5, 0.0]) == pytest.approx(1, abs=0.4)


def test_a_segment_that_the_learners_do_not_hold(monkeypatch):
    monkeypatch.setattr(sample, "_MOST_ROWS", 300)
    rng, kinds = np.random.default_rng(0), np.array(["a", "b", "c", *["usual"] * 2997])
    actions = rng.integers(2, size=3000)
    columns = {"state_kind": kinds, "state_x": rng.random(3000), "action": actions, "reward": actions + 0.0}
    segments = ut.evaluate(ut.read_log(columns, one_step=True), 1, discount=1, by="kind").segments
    assert {each.label: each.value for each in segments} == pytest.approx(dict.fromkeys(set(kinds), 1), abs=0.1)


def test_an_action_that_happened_to_get_no_click_may_still_get_some():
    rng, actions = np.random.default_rng(0), np.arange(3000) % 10
    clicks = (rng.random(3000) < 0.005) & (actions > 0)
    log = ut.read_log({"state": rng.random(3000), "action": actions, "reward": clicks + 0.0}, one_step=True)
    exact = 1 - 0.025 ** (1 / 300)  # the binomial bound for none in 300
    assert 0.7 * exact < ut.evaluate(log, 0, discount=1).interval[1] < 3 * exact


def test_the_luck_of_the_starts_counts_in_a_rate_of_short_episodes():
    states = np.random.default_rng(0).normal(size=1000)
    log = ut.read_log({"state": states, "action": np.arange(1000) % 2, "reward": states}, one_step=True)
    assert width(ut.evaluate(log, 1, average_reward=True)) == pytest.approx(2 * 1.96 / np.sqrt(1000), rel=0.25)
