import numpy as np
import pytest
from drift import DISCOUNT, drift, holds, offers, treat, worth

import untriad as ut


@pytest.fixture(scope="module")
def log():
    return ut.read_log(drift())


def within(steps, discount=1.0):
    """Of always treating: the mean level after t steps is 2.5·(1 − 0.8ᵗ)."""
    t = np.arange(steps)
    return discount**t @ (2.5 * (1 - 0.8**t) - 0.3)


def width(measured):
    return measured.interval[1] - measured.interval[0]


@pytest.mark.parametrize(("horizon", "discount"), [(1, 1), (5, 0.9), (20, 1), (3000, 1)])
def test_only_the_horizons_steps_count(log, horizon, discount):
    estimate = ut.evaluate(log, treat, horizon=horizon, discount=discount)
    assert estimate.value == pytest.approx(within(horizon, discount), abs=0.12 * horizon)
    assert estimate.logged_value == pytest.approx(within(horizon, discount) / 2, abs=0.12 * horizon)
    assert holds(estimate, within(horizon, discount))
    assert estimate.beyond_log == pytest.approx(max(1 - 20 / horizon, 0), abs=1e-3)


@pytest.mark.parametrize("seed", [1, 3])
def test_a_long_horizon_does_not_depend_on_the_seed(log, seed):
    estimate = ut.evaluate(log, treat, horizon=3000, discount=1, seed=seed)
    assert estimate.value == pytest.approx(within(3000), rel=0.05)


def test_it_says_how_much_lies_past_the_longest_episode(log):
    assert ut.evaluate(log, "uniform", discount=0.95).beyond_log == pytest.approx(0.95**20, abs=1e-3)


@pytest.mark.parametrize(("horizon", "action"), [(1, 0), (12, 1)])
def test_a_policy_invests_only_if_the_horizon_repays_it(log, horizon, action):
    model = ut.learn(log, horizon=horizon)
    assert (model.predict(np.linspace(-1, 2, 30)) == action).all()
    assert holds(model.estimate, action * within(horizon))


def test_similar_policies_differ_by_a_tighter_interval(log):
    def mostly(chance):
        return lambda states: np.tile([1 - chance, chance], (len(states), 1))

    both = ut.compare(log, {"less": mostly(0.6), "more": mostly(0.7), "again": mostly(0.7)}, discount=DISCOUNT)
    gain = both.difference("more", "less")
    assert holds(gain, worth(0.1))
    assert width(gain) < np.hypot(width(both.estimates["less"]), width(both.estimates["more"])) / 2
    assert holds(both.difference("more"), worth(0.2))
    same = both.difference("more", "again")
    assert (same.value, *same.interval) == (0, 0, 0)


def test_each_segment_has_its_own_value_and_lift():
    estimate = ut.evaluate(offers(idle=1)[0], 1, discount=1, by="Region")
    assert (estimate.by, [each.label for each in estimate.segments]) == ("state_region", ["north", "south"])
    for segment, truth in zip(estimate.segments, (-0.2, 0.2), strict=True):
        assert segment.share == pytest.approx(0.5, abs=0.02)
        assert segment.value == pytest.approx(truth, abs=0.07)
        assert segment.lift.value == pytest.approx(truth / 2, abs=0.05)
        assert segment.lift.interval[0] * segment.lift.interval[1] > 0


def test_a_number_is_divided_into_quarters(log):
    segments = ut.evaluate(log, treat, discount=DISCOUNT, by=log.schema.names[0]).segments
    levels = np.array([-1.271, -0.325, 0.325, 1.271])  # the means of a normal's quarters
    assert [each.value for each in segments] == pytest.approx(worth(1) + levels / (1 - 0.8 * DISCOUNT), abs=1.0)
    assert [each.lift.value for each in segments] == pytest.approx([worth(0.5)] * 4, abs=1.0)
