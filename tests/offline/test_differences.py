"""`compare` on tables and fixed features, and the logged policy that it adds."""

import json

import numpy as np
import pytest
from drift import holds
from small_tables import one_hot, within

import untriad as ut
from untriad.problems import optimal_values, policy_values

PROBLEM = ut.random_problem(8, 2, seed=2)
BEST, EVEN = optimal_values(PROBLEM).policy, np.full((8, 2), 0.5)
POLICIES = {"best": BEST, "near": 0.9 * BEST + 0.1 * EVEN, "even": EVEN}
TASKS = [{"discount": 0.9}, {"average_reward": True}, {"horizon": 10}]


def log_of(seed=0, episodes=100):
    return ut.write_log(PROBLEM, episodes=episodes, time_limit=20, behavior=EVEN, seed=seed)


def truth(policy, task):
    if "horizon" in task:
        return within(PROBLEM, None, PROBLEM.start, policy, task["horizon"], 1)
    return policy_values(PROBLEM, policy, "average_reward" in task).value


def choices(rows=2000, **columns):
    """One decision: an email earns 1, and nothing earns 0."""
    action = np.random.default_rng(0).choice(["email", "nothing"], rows)
    return ut.read_log(
        state=np.zeros(rows, int), action=action, reward=1.0 * (action == "email"), one_step=True, **columns
    )


@pytest.mark.parametrize("task", TASKS)
def test_intervals_hold_and_are_tight_for_similar_policies(task):
    worth = {name: truth(each, task) for name, each in (POLICIES | {"logged": EVEN}).items()}
    found = [ut.compare(log_of(seed), POLICIES, **task) for seed in range(20)]
    for first, second in (("best", "near"), ("best", "logged"), ("even", "logged")):
        gains = [each.difference(first, second) for each in found]
        assert sum(holds(each, worth[first] - worth[second]) for each in gains) >= 18
        assert np.mean([np.ptp(each.interval) for each in gains]) < 7 * np.std([each.value for each in gains])
    assert sum(holds(each.estimates["logged"], worth["logged"]) for each in found) >= 18
    for each in found:
        unpaired = np.hypot(*(np.ptp(each.estimates[name].interval) for name in ("best", "near")))
        assert np.ptp(each.difference("best", "near").interval) < unpaired / 2


@pytest.mark.parametrize("features", ["tabular", one_hot(8)])
@pytest.mark.parametrize("task", TASKS)
def test_a_policy_is_worth_the_same_alone_and_in_any_company(task, features):
    log = log_of()
    both = ut.compare(log, POLICIES | {"again": BEST}, features=features, **task)
    for pair in (("best", "again"), ("near", "near"), ("logged", "logged")):
        same = both.difference(*pair)
        assert (same.value, *same.interval) == (0, 0, 0)
    alone, beside = ut.evaluate(log, POLICIES["near"], features=features, **task), both.estimates["near"]
    assert (alone.value, *alone.interval) == pytest.approx((beside.value, *beside.interval), rel=1e-6)
    assert all(each.logged_value == both.estimates["logged"].value for each in both.estimates.values())
    assert len(json.loads(json.dumps(both.to_dict(), allow_nan=False))["differences"]) == 10


def test_a_log_too_long_to_hold_gives_the_same_answers(monkeypatch):
    rng = np.random.default_rng(0)
    state, action = rng.normal(size=6000), rng.integers(2, size=6000)
    steps = {"reward": state * action, "episode": np.arange(6000) // 30, "terminated": np.arange(6000) < 0}
    log = ut.read_log(state=state, action=action, **steps)
    options = {"horizon": 30, "features": "linear", "by": log.schema.names[0]}
    held = ut.compare(log, [0, 1], **options)
    monkeypatch.setattr("untriad.offline.estimator._HELD_BYTES", 10_000)
    monkeypatch.setattr("untriad.offline.dataset._CHUNK_BYTES", 200_000)
    for name, each in ut.compare(log, [0, 1], **options).estimates.items():
        for found, expected in zip(
            (each, *each.segments), (held.estimates[name], *held.estimates[name].segments), strict=True
        ):
            assert (found.value, *found.interval) == pytest.approx((expected.value, *expected.interval), abs=1e-6)


def test_the_luck_of_the_start_states_cancels():
    rng = np.random.default_rng(0)
    state, action = rng.integers(2, size=(2, 4000))
    log = ut.read_log(state=state, action=action, reward=100 * state + action + rng.normal(size=4000), one_step=True)
    both = ut.compare(log, [0, 1], discount=1)
    assert np.ptp(both.estimates["1"].interval) == pytest.approx(2 * 1.96 * 50 / 4000**0.5, rel=0.05)
    assert np.ptp(both.difference("1", "0").interval) < 2 * (2 * 1.96 * 2 / 4000**0.5)
    assert holds(ut.learn(log, discount=1).estimate.improvement, 0.5)


def test_the_logged_value_has_the_noise_of_its_actions():
    both = ut.compare(choices(), ["email", "Logged"], discount=1)
    assert list(both.estimates) == ["email", "logged"]
    assert both.estimates["email"].value == pytest.approx(1, abs=1e-3)
    for each in (both.estimates["logged"], both.difference("email")):
        assert holds(each, 0.5)
        assert np.ptp(each.interval) == pytest.approx(2 * 1.96 * 0.5 / 2000**0.5, rel=0.05)


def test_the_policy_column_can_be_one_of_several():
    log = choices(policy_column=np.tile([0.8, 0.2], (2000, 1)))
    both = ut.compare(log, ["nothing", None], discount=1)
    assert both.difference("policy 2", "nothing").value == pytest.approx(0.8, abs=1e-3)


def test_a_run_that_diverged_has_no_difference():
    state = np.tile([0.5, -0.5], 50)
    steps = {"state": state, "action": 0 * state, "reward": 1.0 * (state > 0), "next_state": 3 * state}
    log = ut.read_log(**steps, terminated=state == 0, episode=np.arange(100))
    gain = ut.compare(log, ["uniform"], discount=0.9, features="linear", ridge=0).difference("uniform")
    assert np.isnan([gain.value, *gain.interval]).all()


@pytest.mark.parametrize(
    ("policies", "cause"),
    [
        ("email", "must be a dict"),
        ([], "number of policies"),
        (["email"] * 101, "number of policies"),
        ({"logged": "email"}, "stands for the policy that made the log"),
        ({"Logged": "email"}, "stands for the policy that made the log"),
        ({1: "email", "1": "nothing"}, "Two policies are named '1'"),
        (["emial"], "emial"),
        ([None], "policy_column"),
    ],
)
def test_bad_policies_name_the_cause(policies, cause):
    with pytest.raises(ut.InputError, match=cause):
        ut.compare(choices(20), policies, discount=1)


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(ut.InputError, match="Did you mean 'email'"):
        ut.compare(choices(20), ["email"], discount=1).difference("emal")
