import numpy as np
import pandas as pd
import pytest

import untriad as ut
from untriad.features import Tabular
from untriad.policies.logged import policy_for_log

CHANCES = np.array([[1, 0, 0], [0, 0.25, 0.75], [0, 0, 1]])  # states 0, 1, 2; actions 0, 2, 3
WIDE = np.insert(CHANCES, 1, 0, axis=1)
ROWS = {"state": [0, 1, 1, 2], "action": [0, 2, 3, 3], "probability": [1, 0.25, 0.75, 1]}


@pytest.fixture(scope="module")
def log():
    return ut.read_log(state=[0, 1, 1, 1, 1, 2], action=[0, 2, 3, 3, 3, 3], reward=np.ones(6), one_step=True)


def chances(policy, log, states=(0, 1, 2), mask=None):
    return policy_for_log(policy, log).probabilities(log.schema.encode(states), mask)


@pytest.mark.parametrize(
    "policy",
    [
        "logged",
        CHANCES,
        WIDE,
        CHANCES.astype(np.float32) * (1 - 1e-7),
        ROWS,
        pd.DataFrame(ROWS),
        {0: 0, 1: {2: 0.25, "3": 0.75}, 2.0: [0, 0, 1], 7: 3},
        lambda states: CHANCES[states.ravel().astype(int)],
        lambda states: WIDE[states.ravel().astype(int)],
    ],
)
def test_every_form_gives_the_same_policy(log, policy):
    np.testing.assert_allclose(chances(policy, log), CHANCES, atol=1e-7)


@pytest.mark.parametrize(
    "text",
    [
        "state,action,probability\n0,0,1\n1,2,0.25\n1,3,0.75\n2,3,1\n2,9,0\n",
        "\ufeffProbability;ACTION;State\r\n1;0,0;0\r\n0,25;2,0;1\r\n0,75;3,0;1\r\n1;3,0;2\r\n",
    ],
)
def test_a_file_as_it_is_saved(log, tmp_path, text):
    (tmp_path / "plan.csv").write_bytes(text.encode())
    np.testing.assert_allclose(chances(tmp_path / "plan.csv", log), CHANCES)


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ({0: 0, 1: 1, 2: 3}, "unknown action 1"),
        (lambda states: np.full(len(states), "wait"), "unknown action 'wait'"),
        (np.full((3, 4), 0.25), "unknown action 1"),
        ({0: 0, 2: 3}, "no action for state 1"),
        (ROWS | {"probability": [1, 0.25, 0.5, 1]}, "add up to 0.75 in state 1"),
        (ROWS | {"probability": [1, -0.25, 1.25, 1]}, "-0.25, not from 0 to 1"),
        (ROWS | {"probability": [1, np.nan, 1, 1]}, "missing"),
        ({"state": ROWS["state"], "action": ROWS["action"]}, "several actions for state 1"),
        (pd.DataFrame({"place": [0], "action": [0]}), "needs the columns 'state'"),
        (CHANCES[:2], "has 2 rows"),
        (lambda states: np.ones((len(states), 3)), "add up to 3"),
        (lambda states: 0, "one for each state"),
        ("unifrom", "no such file"),
        (3.5, "not 3.5"),
        (None, "policy_column"),
    ],
)
def test_a_wrong_policy_names_its_fault(log, policy, cause):
    with pytest.raises(ut.InputError, match=cause):
        chances(policy, log)


def test_forbidden_actions_get_no_probability(log):
    mask = np.array([[1, 1, 0], [1, 1, 0], [1, 1, 1]], bool)
    np.testing.assert_allclose(chances("uniform", log, mask=mask), mask / [[2], [2], [3]])
    np.testing.assert_allclose(chances(CHANCES, log, mask=mask), np.eye(3))
    with pytest.raises(ut.InputError, match="forbids in state 2"):
        chances(CHANCES, log, mask=mask[::-1])


def test_a_model_is_matched_by_labels_not_places(log, tmp_path):
    other = ut.read_log(state=[-1, 0, 1, 2], action=[0, 0, 0, 0], reward=np.ones(4), one_step=True)
    weights = [[0, 0, 9], [1, 2, 0], [3, 0, 1], [0, 1, 2]]
    model = ut.Model(Tabular(other.schema, other.schema.encode([-1, 0, 1, 2])), (3, 0, 2), np.array(weights, float))
    model.save(tmp_path / "model")
    for policy in (model, tmp_path / "model"):
        np.testing.assert_array_equal(chances(policy, log).argmax(axis=1), [0, 2, 1])
    np.testing.assert_array_equal(chances(model, log, mask=np.eye(3, dtype=bool)), np.eye(3))


def test_states_of_several_columns():
    columns = {"ward": ["a", "b"], "dose": [0.5, 1.5], "action": ["stop", "go"], "reward": [0, 1]}
    log = ut.read_log(columns, state=["ward", "dose"], one_step=True)
    table = pd.DataFrame({"Dose": [1.5, 0.5], "Ward": ["b", "a"], "action": ["stop", "go"]})
    for policy in (table, {("a", 0.5): "go", ("b", 1.5): "stop"}, lambda s: np.where(s[:, 0] == "a", "go", "stop")):
        np.testing.assert_array_equal(chances(policy, log, columns), np.eye(2))


def test_the_logged_policy_at_a_new_state_follows_a_near_one():
    states = np.random.default_rng(0).normal(size=(500, 2))
    log = ut.read_log(state=states, action=(states[:, 0] > 0).astype(int), reward=np.ones(500), one_step=True)
    np.testing.assert_array_equal(chances("logged", log, [[-1.5, 0.1], [1.5, 0.1]]), np.eye(2))
