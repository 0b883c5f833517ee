"""Episodes that end at a fixed step."""

import numpy as np
import pandas as pd
import pytest
from known_logs import corridor, plain, whole

from untriad import InputError, evaluate, learn, load_model, read_log


def course(n=1000, noise=0.0):
    """Five steps. Treatment costs 1.5, and pays 1 at each later step."""
    random, level, rows = np.random.default_rng(0), np.zeros(n), []
    for t in range(5):
        action = random.integers(2, size=n)
        step = {"episode": np.arange(n), "t": t, "state": level + random.normal(0, noise, n), "action": action}
        rows.append(pd.DataFrame(step | {"reward": level - 1.5 * action, "terminated": t == 4}))
        level = level + action
    return pd.concat(rows).sort_values(["episode", "t"], ignore_index=True)


COURSE = course()


def test_early_and_late_treatment_differ():
    frame = course(4000, noise=0.01)
    log = read_log(frame.assign(plan=1 * (frame.t >= 3)), policy_column="plan")
    assert evaluate(log, None, discount=1).value == pytest.approx(-2, abs=0.15)


def test_predict_asks_for_the_step(tmp_path):
    learn(COURSE, discount=1).save(tmp_path / "model.npz")
    model = load_model(tmp_path / "model.npz")
    assert model.predict({"state": [0] * 5, "t": range(5)}).tolist() == [1, 1, 1, 0, 0]
    with pytest.raises(InputError, match="no column 't'"):
        model.predict({"state": [0]})
    assert evaluate(COURSE, model, discount=1).value == pytest.approx(2.5 + 1.5 + 0.5, abs=0.05)


@pytest.mark.parametrize(
    ("frame", "name", "first"),
    [
        (COURSE.assign(t=COURSE.t + 1), "t", 1),
        (COURSE.drop(columns="t"), "step", 0),
        (COURSE.drop(columns=["t", "episode"]), "step", 0),
        (
            COURSE.assign(t=COURSE.t + COURSE.episode, step=1).rename(columns={"t": "sequence_number"}),
            "episode_step",
            0,
        ),
    ],
)
def test_the_steps_name_and_values(frame, name, first):
    log = read_log(frame)
    rows = whole(log)
    assert (log.schema.names, log.step) == (("state", name), name)
    np.testing.assert_array_equal(rows.states[:, 1], COURSE.t + first)
    np.testing.assert_array_equal(rows.next_states[:, 1], COURSE.t + first + 1)


def test_episodes_that_end_early_or_are_joined_late():
    early = COURSE[(COURSE.episode % 3 > 0) | (COURSE.t < 3)]
    early = early.assign(terminated=early.episode.diff(-1) != 0)
    late = COURSE[(COURSE.episode % 3 > 0) | (COURSE.t > 1)]
    for frame in (early, late):
        np.testing.assert_array_equal(whole(read_log(frame)).states[:, 1], frame.t)


STEPS = pd.DataFrame([(s, t, int(t < 3)) for s in range(5) for t in range(5)], columns=["state", "t", "action"])


@pytest.mark.parametrize(
    ("policy", "value"),
    [
        (lambda states: (states < 2).astype(int), 4),
        ({0: 1, 1: 1, 2: 0, 3: 0, 4: 0}, 4),
        ([1, 1, 0, 0, 0], 4),
        (pd.DataFrame({"state": range(5), "action": [1, 1, 0, 0, 0]}), 4),
        (STEPS, 4.5),
    ],
)
def test_policies_with_and_without_the_step(policy, value):
    assert evaluate(COURSE, policy, discount=1).value == pytest.approx(value, abs=0.05)


def test_a_model_without_the_step():
    bandit = read_log(COURSE.assign(reward=1 * (COURSE.action == (COURSE.state < 2))), one_step=True)
    assert evaluate(COURSE, learn(bandit, discount=1), discount=1).value == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (COURSE, {"state": "state,t"}),
        (COURSE.sample(frac=1, random_state=0), {"state": "state,t", "time": "t"}),
        (course(noise=1).assign(stage=COURSE.t.map("visit {}".format)), {"state": "state,stage"}),
        (course(noise=1).assign(left=5 - COURSE.t + np.sin(COURSE.index) / 3), {"state": "state,left"}),
        (COURSE.assign(state=COURSE.state + 10 * COURSE.t), {}),
        (COURSE.rename(columns={"terminated": "truncated"}), {}),
        (COURSE, {"time_limit": 5}),
        (COURSE, {"one_step": True}),
        (plain(corridor()), {}),
        (plain(corridor(limit=500)), {}),
    ],
)
def test_no_step_is_added_where_it_is_not_needed(frame, options):
    log = read_log(frame, **options)
    assert log.step is None
    assert len(log.schema.columns) == len(options.get("state", "state").split(","))
