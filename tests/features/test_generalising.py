"""A sparse table gives way only to columns that do generalise."""

import numpy as np
import pytest

import untriad as ut
from untriad.features.choosing import features_for_log


def learns(log, discount=0.9):
    return features_for_log("auto", log, 0, learnable=True, discount=discount) is None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("rows", "ordered", "effect", "learned"),
    [(2000, True, 1, True), (2000, False, 1, False), (2000, True, 0, False), (30_000, True, 1, False)],
)
def test_a_whole_number_may_be_a_quantity_or_an_id(rows, ordered, effect, learned, seed):
    rng = np.random.default_rng(seed)
    stock, actions = rng.integers(600, size=rows), rng.integers(2, size=rows)
    rewards = effect * actions * (stock - 300) / 300 + rng.normal(0, 0.3, rows)
    states = stock if ordered else rng.permutation(600)[stock]
    assert learns(ut.read_log(state=states, action=actions, reward=rewards, one_step=True)) == learned


@pytest.mark.parametrize("additive", [False, True])
def test_several_categories_generalise_if_their_effects_add_up(additive):
    rng = np.random.default_rng(0)
    codes, actions = rng.integers(8, size=(3, 3000)), rng.integers(2, size=3000)
    effects = rng.normal(size=(3, 8, 2))[np.arange(3)[:, None], codes, actions].sum(axis=0)
    rewards = (effects if additive else rng.normal(size=(8, 8, 8, 2))[*codes, actions]) + rng.normal(size=3000)
    columns = {name: np.array(list("abcdefgh"))[each] for name, each in zip("xyz", codes, strict=True)}
    log = ut.read_log(columns | {"action": actions, "reward": rewards}, state=list("xyz"), one_step=True)
    assert learns(log) == additive


def test_a_long_chain_keeps_its_table_though_its_rewards_are_smooth():
    rng = np.random.default_rng(0)
    states, actions = rng.integers(1, 2000, size=6000), rng.integers(2, size=6000)
    log = ut.read_log(
        state=states,
        action=actions,
        reward=states / 2000 + rng.normal(0, 0.1, 6000),
        next_state=states + 2 * actions - 1,
        terminated=np.zeros(6000, bool),
        episode=np.arange(6000),
    )
    assert (learns(log, 0.999), learns(log, 0.5)) == (False, True)
