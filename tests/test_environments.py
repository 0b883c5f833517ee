from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import untriad as ut
from untriad.problems import BUILT_IN


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_problem_passes_the_checker(name):
    check_env(ut.as_environment(name))
    check_env(gymnasium.make(f"untriad.environments:untriad/{name}-v0").unwrapped)


def test_outcomes_follow_the_tables():
    transitions = [[[0, 0.3, 0.7], [1, 0, 0]]] * 3
    rewards = np.arange(18.0).reshape(3, 2, 3)
    env = ut.as_environment(ut.Problem(transitions, rewards, start=[1, 0, 0], terminal=[0, 0, 1]))
    env.reset(seed=0)
    counts = Counter((env.reset()[0], *env.step(0)[:4]) for _ in range(4000))
    assert counts.keys() == {(0, 1, 1.0, False, False), (0, 2, 2.0, True, False)}
    assert counts[0, 1, 1.0, False, False] / 4000 == pytest.approx(0.3, abs=0.025)
    with pytest.raises(ut.InputError, match="actions 0 to 1"):
        env.step(2)


def test_sampling_gives_independent_states_and_their_true_successors():
    env = ut.as_environment("differential-divergence")
    env.reset(seed=0)
    assert [env.step(0)[3] for _ in range(2)] == [False, True]
    counts = Counter((env.reset()[0], *env.step(0)[:4]) for _ in range(4000))
    assert counts.keys() == {(0, 1, 0.0, False, True), (1, 1, 0.0, False, True)}
    assert counts[0, 1, 0.0, False, True] / 4000 == pytest.approx(6 / 7, abs=0.02)


def test_the_features_are_exposed():
    env = ut.as_environment("w-to-2w-control")
    assert env.features.ravel().tolist() == [1, 2, 2, 4]
    assert ut.as_environment("baird-control").initial_weights.sum() == 24
