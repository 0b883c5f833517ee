"""`by`: how start states are divided, and each segment's value."""

import json

import numpy as np
import pytest
from drift import holds
from small_tables import empirical, one_hot, within

import untriad as ut


def offers(column, effect=1.0, seed=0):
    """One decision, whose action 1 earns `effect` more."""
    rng = np.random.default_rng(seed)
    action = rng.integers(2, size=len(column))
    reward = action * effect + 0.1 * rng.normal(size=len(column))
    return ut.read_log(state={"kind": column}, action=action, reward=reward, one_step=True)


def segments(column, features="tabular", **options):
    estimate = ut.evaluate(offers(column, **options), 1, discount=1, by="kind", features=features)
    json.dumps(estimate.to_dict(), allow_nan=False)
    assert sum(each.share for each in estimate.segments) == pytest.approx(1)
    return {each.label: each for each in estimate.segments}


@pytest.mark.parametrize("features", ["tabular", one_hot(5)])
@pytest.mark.parametrize("horizon", [None, 4, 40])
def test_each_value_is_that_from_its_own_start_states(horizon, features):
    log = ut.write_log(ut.random_problem(5, 2, seed=1), episodes=500, time_limit=10)
    policy, (steps, rewards, starts) = np.eye(2)[[0, 1, 1, 0, 1]], empirical(log)
    estimate = ut.evaluate(log, policy, discount=0.9, horizon=horizon, by="state", features=features, shrinkage=0)
    assert [each.label for each in estimate.segments] == list(range(5))
    assert [each.share for each in estimate.segments] == pytest.approx(starts)
    for each in estimate.segments:
        assert each.value == pytest.approx(within(steps, rewards, np.eye(5)[each.label], policy, horizon or 400, 0.9))
        assert each.lift.value == pytest.approx(each.value - each.logged_value)
    assert starts @ [each.logged_value for each in estimate.segments] == pytest.approx(estimate.logged_value)


def test_the_stream_solver_has_segments_too():
    log = ut.write_log(ut.random_problem(5, 2, seed=1), episodes=200, time_limit=10)
    batch, stream = (ut.evaluate(log, 1, discount=0.5, by="state", solver=each) for each in ("batch", "stream"))
    assert [each.value for each in stream.segments] == pytest.approx([each.value for each in batch.segments], abs=0.02)


def test_lifts_hold_in_each_segment():
    column = np.repeat(["it's", "north", "south"], [60, 200, 600])
    effects = {"it's": 1.0, "north": 0.0, "south": -0.4}
    found = [segments(column, effect=np.array([effects[each] for each in column]), seed=seed) for seed in range(20)]
    for label, effect in effects.items():
        assert sum(holds(each[label].lift, effect / 2) for each in found) >= 18
        assert sum(holds(each[label], effect) for each in found) >= 18


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (np.arange(400) % 3 - 1, [-1, 0, 1]),
        (np.arange(400) % 2 + 0.5, [0.5, 1.5]),
        (np.arange(400) % 2 == 0, [False, True]),
        (np.zeros(400), [0]),
    ],
)
def test_a_few_numbers_each_stand_alone(column, labels):
    assert list(segments(column)) == labels


def test_many_numbers_are_divided_into_quarters():
    column = np.linspace(0, 100, 2000)
    found = segments(column, "linear", effect=column / 100)
    assert list(found) == ["below 25", "25 to 50", "50 to 75", "75 or more"]
    assert [each.value for each in found.values()] == pytest.approx([0.125, 0.375, 0.625, 0.875], abs=0.02)


@pytest.mark.parametrize("zeros", [0.3, 0.6, 0.9])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_number_that_is_mostly_the_same_is_still_divided(zeros, sign):
    rng = np.random.default_rng(0)
    found = segments(sign * np.where(rng.random(2000) < zeros, 0, rng.exponential(100, 2000)), "linear")
    assert len(found) > 1
    assert max(each.share for each in found.values()) < zeros + 0.25
    assert all(len(label) < 20 for label in found)


@pytest.mark.parametrize("column", [["a", "b", None] * 100, [1.5, 2.5, np.nan] * 100])
def test_gaps_are_a_segment(column):
    found = segments(np.array(column), effect=np.tile([0.0, 0.0, 1.0], 100))
    assert list(found) == [*column[:2], None]
    assert found[None].value == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("common", ["shop 0", "all others"])
def test_the_rarest_of_many_labels_share_a_segment(common):
    labels = [common] + [f"shop {i}" for i in range(1, 30)]
    found = segments(np.repeat(labels, np.arange(60, 30, -1)))
    assert len(found) == 20
    assert set(list(found)[:19]) == set(labels[:19])
    assert list(found.values())[-1].share == pytest.approx(sum(range(31, 42)) / sum(range(31, 61)))


@pytest.mark.parametrize("policy", [0, 1, "logged"])
def test_a_segment_of_one_episode_is_uncertain(policy):
    log = offers(np.repeat(["lone", "usual"], [1, 400]))
    lone, usual = ut.evaluate(log, policy, discount=1, by="kind", features="tabular").segments
    assert np.ptp(lone.interval) > 5 * np.ptp(usual.interval) > 0
    assert holds(lone.lift, 0 if policy == "logged" else policy - 0.5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"by": "knid", "discount": 1}, "Did you mean 'kind'"),
        ({"by": "reward", "discount": 1}, "once --state names it"),
        ({"by": ["kind"], "discount": 1}, "by must be the name"),
        ({"by": "kind", "average_reward": True}, "long-run rate"),
    ],
)
def test_a_bad_column_names_the_cause(options, cause):
    with pytest.raises(ut.InputError, match=cause):
        ut.evaluate(offers(np.arange(20) % 2), 1, **options)
