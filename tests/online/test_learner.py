import copy
import doctest
import pickle

import numpy as np
import pytest
from plain import as_sparse, learned, part, transitions
from scipy import sparse

import untriad as ut
from untriad.algorithms import PAPER
from untriad.online import learner as module

every_form = pytest.mark.parametrize("form", [dict, as_sparse])
GIVEN = {"step_size": 0.1, "ridge": 0.01, "target": ut.Periodic(7)}


@every_form
@pytest.mark.parametrize("settings", [{}, GIVEN], ids=["auto", "given"])
@pytest.mark.parametrize("kind", PAPER.values(), ids=PAPER)
def test_one_update_of_many_rows_equals_many_of_one(kind, settings, form):
    data = transitions(kind, 100)
    at_once, by_row = (ut.Learner(kind(**settings), 43, 0.9) for _ in range(2))
    at_once.update(**form(data))
    for row in range(100):
        by_row.update(**form(part(data, row)))
        learned(by_row)  # looking changes nothing
    np.testing.assert_array_equal(learned(by_row), learned(at_once))
    assert (by_row.steps, by_row.settings) == (100, at_once.settings)


@pytest.mark.parametrize("name", PAPER)
def test_dense_equals_sparse_under_automatic_settings(name):
    data = transitions(PAPER[name], 2000)
    dense, sparse = (ut.Learner(name, 43, 0.9) for _ in range(2))
    dense.update(**data)
    sparse.update(**as_sparse(data))
    np.testing.assert_allclose(learned(sparse), learned(dense), rtol=1e-9, atol=1e-10)


@every_form
@pytest.mark.parametrize("name", ["td", "q-learning"])
def test_no_rows_change_nothing(name, form):
    learner = ut.Learner(name, 43, 0.9, initial_weights=np.ones(43))
    learner.update(**form(transitions(learner.algorithm, 0)))
    assert (learner.steps, learner.status, learner.weights.tolist()) == (0, "unsettled", [1] * 43)


@every_form
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda learner: pickle.loads(pickle.dumps(learner))])
def test_a_copy_carries_on_alone(clone, form):
    data = transitions(ut.GradientQLearning, 100)
    original = ut.Learner("gradient-q-learning", 43, 0.9)
    original.update(**form(data))
    before, twin = learned(original), clone(original)
    with pytest.raises(ut.InputError):
        twin.update(**form(data | {"rewards": np.append(np.ones(99), np.nan)}))
    twin.update(**form(data))
    np.testing.assert_array_equal(learned(original), before)
    original.update(**form(data))
    np.testing.assert_array_equal(learned(twin), learned(original))


def test_weights_are_not_shared_with_the_caller():
    initial = np.ones(3)
    learner = ut.Learner("td", 3, 0.9, initial_weights=initial)
    initial[:] = learner.weights[:] = learner.target_weights[:] = 7
    assert learned(learner).tolist() == [0] + [1] * 6


@every_form
@pytest.mark.parametrize("step_size", [0.5, 1e150, 1e308])
def test_a_blow_up_ends_the_run_quietly(step_size, form):
    learner = ut.Learner(ut.TD(step_size=step_size, target=None), 1, 0.99, initial_weights=[10])
    data = form({"x": np.ones((5000, 1)), "rewards": np.zeros(5000), "next_x": np.full((5000, 1), 2.0)})
    learner.update(**data)
    steps, weights = learner.steps, learned(learner)
    learner.update(**data)
    assert (learner.status, learner.steps) == ("diverged", steps)
    assert steps < 5000
    np.testing.assert_array_equal(learned(learner), weights)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"algorithm": "q-lerning"}, "q-learning"),
        ({"algorithm": int}, "algorithm"),
        *[({"n_features": value}, "n_features") for value in (0, 2.5, 2**40)],
        *[({"discount": value}, "discount") for value in (None, -0.1, 1.1, np.nan)],
        *[({"initial_weights": value}, "initial_weights") for value in ([1], [1, np.nan], [1, np.inf], ["a", "b"])],
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_settings(change, message):
    with pytest.raises(ut.InputError, match=message):
        ut.Learner(**{"algorithm": "td", "n_features": 2, "discount": 0.9} | change)


def test_docstring_examples():
    failed, attempted = doctest.testmod(module)
    assert attempted > 0 == failed


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_single_rows_learn_as_many_do_and_bad_ones_change_nothing(form):
    rng = np.random.default_rng(0)
    x, rewards = rng.integers(-1, 2, size=(401, 5)), rng.normal(size=400)
    whole, single = (ut.Learner("td", 5, 0.5) for _ in range(2))
    whole.update(form(x[:-1]), rewards, form(x[1:]), rho=np.full(400, 0.5))
    for row, reward in enumerate(rewards):
        here, there = form(x[row : row + 1]), form(x[row + 1 : row + 2])
        for bad, rho, following in (
            (np.nan, 1.0, there),
            (0.0, -1.0, there),
            (0.0, 1.0, form(np.full((1, 5), np.inf))),
        ):
            with pytest.raises(ut.InputError):
                single.update(here, bad, following, rho=rho)
        single.update(here, reward, there, rho=0.5)
        if row == 200:
            single = pickle.loads(pickle.dumps(single))
    assert single.weights == pytest.approx(whole.weights, rel=1e-9)
