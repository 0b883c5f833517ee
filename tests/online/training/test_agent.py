"""The agent, on loops that are small enough to solve by hand."""

import io
from functools import partial

import numpy as np
import pytest
from scipy import sparse

import untriad as ut
from untriad._base.errors import InputError
from untriad.algorithms import make_algorithm
from untriad.features import Column, Schema, Tabular, Tiles
from untriad.online.training.agent import Agent, Plan

LENGTH = 5
CHAIN = Schema((Column("place", tuple(range(LENGTH))),))
LINE = Schema((Column("x"),))
PLACES = np.arange(LENGTH, dtype=float)[:, None]
ON_LINE = {"sample": PLACES + 0.5, "bounds": ([0], [LENGTH])}


def plan_for(steps, algorithm="q-learning", **options):
    return Plan(steps, make_algorithm(algorithm), **options)


def agent_for(schema, n_actions, sample=None, bounds=None, **options):
    return Agent(plan_for(**options), schema, n_actions, sample, bounds)


def walk(agent, steps, place=0, *, prize=1.0, ends=True, mask=None):
    """Action 1 goes right. Leaving on the right pays, and starts again. Gives the actions and last place."""
    actions, here = [], agent.see([place])
    for _ in range(steps):
        actions.append(action := agent.act(here, mask))
        place = max(place + 2 * action - 1, 0)
        won, place = place == LENGTH, place % LENGTH
        there = agent.see([place])
        agent.learn(here, action, prize * won, there, won and ends, False, mask)
        here = there
    return actions, place


def best_values(discount):
    values = discount ** np.arange(LENGTH - 1, -1, -1)
    return np.column_stack([discount * values[np.maximum(np.arange(LENGTH) - 1, 0)], values])


def stored(arrays):
    np.savez(file := io.BytesIO(), **arrays)
    file.seek(0)
    return dict(np.load(file, allow_pickle=False))


@pytest.mark.parametrize(
    ("schema", "options"),
    [
        (CHAIN, {}),
        (LINE, ON_LINE),
        (CHAIN, {"features": np.eye(2 * LENGTH).reshape(LENGTH, 2, -1)}),
        (CHAIN, {"features": 3 * sparse.eye_array(2 * LENGTH, format="csr")}),
        (LINE, {"sample": PLACES, "features": lambda states: 1.0 * (states == PLACES.T)}),
    ],
)
def test_learns_the_optimal_values(schema, options):
    agent = agent_for(schema, 2, steps=15_000, discount=0.8, **options)
    walk(agent, 15_000)
    assert agent.model([0, 1]).q_values(PLACES) == pytest.approx(best_values(0.8), abs=0.03)
    assert agent.learner.ridge == 0


def test_the_scale_of_the_rewards_changes_no_action():
    small, large = (walk(agent_for(CHAIN, 2, steps=3000), 3000, prize=prize)[0] for prize in (1.0, 1024.0))
    assert small == large


def test_learns_the_best_reward_rate():
    agent = agent_for(CHAIN, 2, steps=30_000, algorithm="differential-q-learning", discount=None)
    walk(agent, 30_000, ends=False)
    assert agent.learner.reward_rate == pytest.approx(1 / LENGTH, abs=0.01)


def test_an_unvisited_state_of_a_continuing_task_is_like_the_others():
    agent = agent_for(CHAIN, 2, steps=500, algorithm="differential-q-learning", discount=None)
    for step in range(500):
        agent.learn(agent.see([0]), step % 2, float(step % 2), agent.see([0]), False, False)
    assert agent.model([0, 1]).predict(3) == 1


def test_values_a_policy_while_another_acts():
    agent = agent_for(CHAIN, 2, steps=10_000, algorithm="q-evaluation", discount=0.8, policy=lambda *_: np.eye(2)[1])
    actions, _ = walk(agent, 10_000)
    assert np.mean(actions) == pytest.approx(0.75, abs=0.02)
    assert agent.model([0, 1]).weights == pytest.approx(best_values(0.8), abs=0.01)


def test_a_given_epsilon_is_kept():
    actions, _ = walk(agent_for(CHAIN, 2, steps=8000, algorithm=ut.QLearning(epsilon=0.6), discount=0.8), 8000)
    assert np.mean(actions[4000:]) == pytest.approx(0.7, abs=0.03)


def test_a_given_softmax_is_followed():
    algorithm = ut.QLearning(softmax_share=0.5, temperature=2.0)
    agent = agent_for(CHAIN, 2, steps=1, algorithm=algorithm, initial_weights=[0, 2 * np.log(9)] * LENGTH)
    assert np.mean([agent.act(agent.see([0])) for _ in range(4000)]) == pytest.approx(0.25 + 0.45, abs=0.03)


def test_a_forbidden_action_is_neither_taken_nor_bootstrapped_from():
    agent = agent_for(CHAIN, 2, steps=5000, discount=0.8, initial_weights=[9, 0] * LENGTH)
    assert set(walk(agent, 5000, mask=np.array([0, 1], np.int8))[0]) == {1}
    assert agent.model([0, 1]).weights[:, 1] == pytest.approx(best_values(0.8)[:, 1], abs=0.01)
    with pytest.raises(InputError, match="allows no action"):
        agent.act(agent.see([0]), np.zeros(2, bool))


@pytest.mark.parametrize(("terminated", "value"), [(True, 1.0), (False, 2.0)])
def test_only_termination_stops_bootstrapping(terminated, value):
    agent = agent_for(CHAIN, 1, steps=3000, discount=0.5)
    for _ in range(3000):
        agent.learn(agent.see([0]), 0, 1.0, agent.see([0]), terminated, not terminated)
    assert agent.model([0]).weights[0, 0] == pytest.approx(value, abs=0.01)


def test_w_to_2w_gets_a_ridge():
    schema, table = Schema((Column("state", (0, 1)),)), np.array([[[1.0]], [[2.0]]])
    agent = agent_for(schema, 1, steps=20_000, features=table, initial_weights=[1.0])
    for step in range(20_000):
        agent.learn(agent.see([step % 2]), 0, 0.0, agent.see([1]), False, True)
    assert agent.learner.ridge > 0.47  # the edge of stability: 0.99·3 − 2.5
    assert np.abs(agent.model([0]).weights).max() < 0.1


def test_chooses_a_table_of_every_state_or_else_tiles():
    schema = Schema((Column("count"), Column("flag", (False, True))))
    choose = partial(agent_for, schema, 2, steps=1, sample=np.array([[1.0, 0], [2, 0]]))
    table = choose(bounds=([-1], [3])).features
    assert isinstance(table, Tabular)
    assert table.states.tolist() == [[count, flag] for count in range(-1, 4) for flag in (0, 1)]
    assert isinstance(choose(bounds=([-1], [3]), sample=np.array([[1.5, 0], [2, 0]])).features, Tiles)
    for loose in (np.inf, 1e9):
        assert choose(bounds=([0], [loose])).features.box.tolist() == [[0], [2.5]]
    with pytest.raises(InputError, match="Use tiles"):
        choose(features="tabular")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"algorithm": ut.QLearning(ridge=0.01, target=ut.Periodic(37))},
        {"algorithm": "gradient-q-learning"},
        {"algorithm": "differential-q-evaluation", "policy": lambda *_: np.array([0.3, 0.7])},
    ],
)
@pytest.mark.parametrize("pause", [0, 2345])
def test_resumes_exactly(options, pause):
    agent = agent_for(LINE, 2, steps=5000, seed=3, **ON_LINE, **options)
    _, place = walk(agent, pause)
    # Another sample would give other tiles: the saved ones must be used.
    twin = Agent.restore(stored(agent.arrays()), plan_for(5000, seed=3, **options), LINE, 2, 3 * PLACES + 0.5)
    assert walk(twin, 2000, place) == walk(agent, 2000, place)
    assert twin.learner.status == agent.learner.status
    np.testing.assert_equal(twin.arrays(), agent.arrays())


def test_damaged_arrays_are_refused():
    agent = agent_for(CHAIN, 2, steps=1000)
    walk(agent, 1001)
    arrays = agent.arrays()
    damaged = [{key: value for key, value in arrays.items() if key != name} for name in arrays]
    damaged += [arrays | {name: np.zeros((3, 3, 3, 3), array.dtype)} for name, array in arrays.items()]
    for name in ("learner.window", "learner.steps", "learner.probe_places", "learner.probe_counts", "actions"):
        damaged += [arrays | {name: np.full_like(arrays[name], wrong)} for wrong in (-1, 10**6)]
    damaged.append(arrays | {"learner.weights": arrays["learner.weights"] * np.nan})
    for each in damaged:
        with pytest.raises(InputError, match="saved"):
            Agent.restore(each, plan_for(1000), CHAIN, 2)


def test_target_values_match_the_target_weights():
    rng = np.random.default_rng(0)
    learner = ut.Learner(ut.QEvaluation(ridge=0.1), 12, 0.9)
    x = sparse.random_array((500, 12), density=0.3, rng=rng, format="csr")
    learner.update(x, rng.normal(size=500), x[::-1])
    indices, values = np.array([3, 0, 3], np.int32), rng.normal(size=3)
    expected = values @ learner.target_weights.reshape(4, 3)[indices]
    assert learner.target_values(indices, values, 3) == pytest.approx(expected)
    for wrong in (indices + 1, indices - 1, indices[:2]):
        with pytest.raises(InputError, match="indices"):
            learner.target_values(wrong, values, 3)
