"""Every quick way to multiply gives what the rows themselves give."""

import numpy as np
import pytest

from untriad.offline.dataset import Batch, States
from untriad.offline.products import mixed
from untriad.offline.statistics import _counts_of

STATES, SIZE, ACTIONS = 40, 5, 11


def states_of(rng):
    return States(np.zeros((STATES, 1)), rng.normal(size=(STATES, SIZE)), None, None, np.zeros(STATES))


@pytest.mark.parametrize("kind", ["blind", "one action", "any"])
def test_products_with_a_policy(kind):
    rng = np.random.default_rng(0)
    states, shares = states_of(rng), rng.random((STATES, ACTIONS))
    if kind == "blind":
        shares[:] = shares[0]
    elif kind == "one action":
        shares *= np.eye(ACTIONS + 1)[rng.integers(ACTIONS + 1, size=STATES), :-1]  # some states have none
    weights, amounts, found = rng.normal(size=(SIZE, ACTIONS)), rng.normal(size=STATES), mixed(states, shares)
    assert found.values(weights) == pytest.approx(np.einsum("sp,sa,pa->s", states.features, shares, weights))
    assert found.sums(amounts) == pytest.approx(np.einsum("sp,sa,s->pa", states.features, shares, amounts))


@pytest.mark.parametrize("own_action", [False, True])
def test_products_with_the_logged_steps(own_action):
    rng, count = np.random.default_rng(1), 90
    states, going = states_of(rng), rng.random(count) < 0.8
    at, to, actions = (rng.integers(high, size=count, dtype=np.int32) for high in (STATES, STATES, ACTIONS))
    actions = at % ACTIONS if own_action else actions
    onward = _counts_of(Batch(states, at, actions, np.zeros(count), to, going, ~going, at), ACTIONS, True).onward
    rows = np.einsum("n,ns,np,na->spa", going, np.eye(STATES)[to], states.features[at], np.eye(ACTIONS)[actions])
    weights, amounts = rng.normal(size=(SIZE, ACTIONS)), rng.normal(size=STATES)
    assert onward.values(weights) == pytest.approx(np.einsum("spa,pa->s", rows, weights))
    assert onward.sums(amounts) == pytest.approx(np.einsum("spa,s->pa", rows, amounts))
