import itertools
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import untriad as ut
from untriad.model.explanation import Change


def offers(count=4000, seed=0, coarse=False):
    """One decision, at random. A gift pays 1 from the age of 40, but not in the north; otherwise it costs 1."""
    rng = np.random.default_rng(seed)
    age = rng.choice([20.0, 30, 40, 50], count) if coarse else rng.uniform(20, 60, count)
    region, gift = rng.choice(["north", "south", "west"], count), rng.random(count) < 0.5
    reward = gift * np.where((age >= 40) & (region != "north"), 1, -1) + rng.normal(0, 0.3, count)
    columns = {"state_age": age, "state_region": region, "state_noise": rng.integers(3, size=count) / 2}
    frame = pd.DataFrame(columns | {"action": np.where(gift, "gift", "none"), "reward": reward})
    return frame, ut.read_log(frame, one_step=True)


@pytest.mark.parametrize("features", ["tabular", "tiles", "learned"])
def test_rules_find_the_policy_and_its_value(features, tmp_path):
    frame, log = offers(coarse=features == "tabular")
    seen = []
    model = ut.learn(
        log, discount=1, rules=3, features=features, progress=lambda done, total: seen.append(done / total)
    )
    assert seen == sorted(seen)
    assert seen[-1] == 1
    best = np.where((frame.state_age >= 40) & (frame.state_region != "north"), "gift", "none")
    assert (model.predict(frame) == best).mean() > 0.97
    assert len(model.rules) <= 3
    assert sum(rule.share for rule in model.rules) == pytest.approx(1)
    # A third of all customers get the gift, and the log lost 1/6 on each.
    assert model.estimate.interval[0] < 1 / 3 < model.estimate.interval[1]
    assert model.estimate.improvement.value == pytest.approx(0.5, abs=0.05)
    assert model.importance["state_noise"] == 0
    model.save(tmp_path / "m.npz")
    loaded = ut.load_model(tmp_path / "m.npz")
    assert (loaded.rules, loaded.importance, loaded.departures) == (model.rules, model.importance, model.departures)
    assert loaded.info["unrestricted"]["value"] == model.unrestricted.value
    assert ut.evaluate(log, loaded, discount=1, features=features).value == pytest.approx(1 / 3, abs=0.05)


def test_the_estimate_is_the_rules_own():
    model = ut.learn(offers(coarse=True)[1], discount=1, rules=1)
    assert [(rule.condition, rule.action, rule.share) for rule in model.rules] == [("always", "none", 1)]
    assert model.to_sql() == "'none'"
    assert model.estimate.value == pytest.approx(0, abs=0.03)
    assert model.unrestricted.value == pytest.approx(1 / 3, abs=0.03)
    assert set(model.importance.values()) == {0}


def test_rules_fitted_to_noise_promise_nothing():
    rng = np.random.default_rng(0)
    columns = {f"state_{j}": rng.integers(6, size=1500) for j in range(3)}
    frame = pd.DataFrame(columns | {"action": rng.integers(4, size=1500), "reward": rng.normal(size=1500)})
    model = ut.learn(ut.read_log(frame, one_step=True), discount=1, rules=30, features="tabular", shrinkage=0)
    assert frame.reward[model.predict(frame) == frame.action].mean() > 0.2
    assert model.estimate.interval[0] < 0 < model.estimate.interval[1]


def test_rules_are_spent_where_the_policy_goes():
    """Two rules cannot suit all three rooms. The log is mostly in the last, which the best policy never enters."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(3000):
        first, second = int(rng.random() < 0.9), int(rng.integers(2))
        room = 2.5 if first else 0.5
        pay = (0, 3)[second] if first else (10, 11)[second]
        rows += [(episode, 1.5, first, 0, room, False), (episode, room, second, pay, room, True)]
    frame = pd.DataFrame(rows, columns=["episode", "state", "action", "reward", "next_state", "terminated"])
    model = ut.learn(frame, discount=1, features="tabular", rules=2)
    assert model.predict([1.5, 0.5]).tolist() == [0, 1]
    assert model.estimate.value == pytest.approx(11, abs=0.2)


@pytest.mark.parametrize(
    ("good", "words"), [(range(12, 30), "state < 12"), ((3, 11, 20), "state is one of {3, 11, 20}")]
)
def test_whole_numbers_are_amounts_or_ids(good, words):
    states, actions = np.array(list(itertools.product(range(30), range(2))) * 20).T
    frame = {"state": states, "action": actions, "reward": 1.0 * (actions == np.isin(states, good))}
    model = ut.learn(ut.read_log(frame, one_step=True), discount=1, rules=2)
    assert model.rules[0].condition == words
    assert model.outside([0, 29, 30]).tolist() == [False, False, True]


@pytest.mark.parametrize("features", ["tabular", "learned"])
def test_with_a_mask_the_next_best_action_follows(features):
    rng = np.random.default_rng(0)
    stocked, state = rng.random(3000) < 0.5, rng.integers(2, size=3000)
    action = np.where(stocked, rng.integers(3, size=3000), rng.integers(2, size=3000))
    columns = {"state": state, "action": action, "reward": np.array([[0, 1, 2], [1, 0, 2]])[state, action]}
    columns |= {"mask": np.c_[np.ones((3000, 2), bool), stocked]}
    log = ut.read_log(columns, one_step=True, mask="mask")
    model = ut.learn(log, discount=1, rules=4, features=features)
    assert model.predict([0, 1]).tolist() == [2, 2]
    assert model.predict([0, 1], [True, True, False]).tolist() == [1, 0]
    assert model.estimate.value == pytest.approx(1.5, abs=0.05)


def test_importance_and_departures():
    """Shuffled, the age changes the action in 1/3 of the decisions, and the region in 2/9. Each change loses 1."""
    frame, log = offers(5000, coarse=True)
    model = pickle.loads(pickle.dumps(ut.learn(log, discount=1)))
    assert model.rules is None
    assert model.importance == pytest.approx({"state_age": 0.6, "state_region": 0.4, "state_noise": 0}, abs=0.04)
    chosen, departures = model.predict(frame), model.departures
    assert departures.share == (chosen != frame.action).mean()
    assert departures.changes[0] == Change("gift", "none", ((frame.action == "gift") & (chosen == "none")).mean())
    (region,) = (each for each in departures.regions if each.action == "gift")
    assert sorted(region.condition.split(" and ")) == ["state_age >= 40", "state_region is not 'north'"]
    assert (region.share, region.policy_rate, region.instead_of) == ((chosen == "gift").mean(), 1, "none")
    with pytest.raises(ut.InputError, match="rules=8"):
        model.to_sql()


def test_own_features_that_know_only_the_logged_states(tmp_path):
    def features(states):
        return np.array([{(0, 0): [1, 0], (1, 1): [0, 1]}[tuple(map(int, row))] for row in states])

    state, action = np.array(list(itertools.product(range(2), range(2))) * 50).T
    frame = {"state_a": state, "state_b": state, "action": action, "reward": 1.0 * (state == action)}
    log = ut.read_log(frame, one_step=True)
    model = ut.learn(log, discount=1, features=features)
    model.save(tmp_path / "m.npz")
    assert model.importance is None
    assert ut.load_model(tmp_path / "m.npz", features).departures.share == 0.5
    assert ut.learn(log, discount=1, features=features, rules=2).predict([[0, 0], [1, 1]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    "frame",
    [
        {"state": [0], "action": ["a"], "reward": [1.0]},
        {"action": ["a", "b"] * 20, "reward": [0.0, 1.0] * 20},
        {"state": [0.5, 1.5] * 20, "action": ["a"] * 40, "reward": [0.0] * 40},
    ],
)
def test_logs_with_next_to_nothing_in_them(frame):
    model = ut.learn(ut.read_log(frame, one_step=True), discount=1, rules=4)
    assert [rule.action for rule in model.rules] == frame["action"][-1:]
    assert not any(model.importance.values())


@pytest.mark.parametrize("rules", [0, 2.5, "8", True, 257])
def test_a_bad_number_of_rules(rules):
    with pytest.raises(ut.InputError, match="rules must be a whole number"):
        ut.learn("no such log.csv", discount=1, rules=rules)


def test_rules_load_without_the_compiler(tmp_path):
    ut.learn(offers(coarse=True)[1], discount=1, rules=3).save(path := tmp_path / "m.npz")
    code = (
        "import sys, untriad; print(untriad.load_model(sys.argv[1]).predict([50, 'west', 0]), 'numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "gift False\n"


@pytest.mark.parametrize("features", ["tabular", "rbf"])
@pytest.mark.parametrize(
    ("task", "value"), [({"discount": 0.5}, -4.25), ({"average_reward": True}, 0), ({"horizon": 4}, -6)]
)
def test_rules_for_each_kind_of_task(features, task, value):
    """A walk from 0 along a line, where each step costs its distance from 3. The best goes there and stays."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(300):
        state = 0
        for move in rng.integers(-1, 2, size=20).tolist():
            after = min(max(state + move, 0), 5)
            rows.append((episode, state, move, -abs(state - 3), after))
            state = after
    frame = pd.DataFrame(rows, columns=["episode", "state", "action", "reward", "next_state"])
    model = ut.learn(frame, rules=3, features=features, **task)
    assert model.predict([0, 1, 2, 3]).tolist() == [1, 1, 1, 0]
    assert model.estimate.value == pytest.approx(value, abs=0.1)
