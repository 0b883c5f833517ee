"""The block solvers against plain linear algebra on the features that the stream solver is given."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import untriad as ut
from untriad.offline import regression
from untriad.offline.design import LogDesign
from untriad.offline.estimator import Estimator
from untriad.offline.fits import fit_policy, greedy_under
from untriad.offline.settings import checked
from untriad.policies.logged import policy_for_log
from untriad.solvers import krylov
from untriad.solvers.transitions import dense


def two_hot(states):
    cells = np.column_stack([states[:, 0] % 7, 7 + 30 * states[:, 0] % 113]).astype(int)
    return sparse.csr_array((np.ones(cells.size), cells.ravel(), 2 * np.arange(len(cells) + 1)), (len(cells), 120))


@pytest.mark.parametrize("ridge", [0.0, 0.02])
@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize(("features", "states"), [("tabular", 30), ("linear", 30), ("linear", 900), (two_hot, 30)])
def test_the_fixed_point_is_the_papers(features, states, average, ridge):
    problem = ut.random_problem(states, 3, seed=0, successors=3)
    log = ut.write_log(problem, steps=400)
    settings = checked(False, None if average else 0.9, average, "batch", None, ridge, 2.0, 0)
    policy = policy_for_log(problem.policy, log)
    stats = Estimator(log, [policy], settings.features_for(features, log), settings, None).pilot
    (choice,) = stats.choices
    fit = fit_policy(stats, settings.algorithm, stats.bootstrap(choice), 2.0, ridge)
    design = LogDesign(stats.dataset, fit)
    (steps,) = design
    x, following, rewards = steps.x.toarray(), steps.next_x.toarray(), steps.rewards
    weights = design.initial_weights
    errors = rewards - design.initial_rate + (settings.discount * following - x) @ weights
    assert errors @ x / 400 == pytest.approx((design.penalty + ridge * design.ridge_scales) * weights, abs=1e-7)

    # The importance is the value's derivative by a reward, and the value is linear in the rewards.
    (batch,) = stats.batches()
    importance = (batch.states.features @ fit.importance.point)[batch.at, batch.actions]
    assert importance @ rewards == pytest.approx(fit.value, abs=1e-4)


@pytest.mark.parametrize("cached", [0, 2**18])
def test_both_ways_of_the_dense_regression_solve_the_normal_equations(cached, monkeypatch):
    monkeypatch.setattr(regression, "_CACHED", cached)
    rng = np.random.default_rng(0)
    own, actions, targets = rng.normal(size=(200, 4)) * [1, 0, 1, 1], rng.integers(3, size=200), rng.normal(size=200)
    rows, taken = np.column_stack([own, np.ones(200)]), np.eye(3)[actions]
    x = np.hstack([rows, *(own * column[:, None] for column in taken.T)])
    expected = x @ np.linalg.solve(x.T @ x + np.diag([0.5] * 4 + [0] + [2.0] * 12), x.T @ targets)
    gram = regression.DenseGram(np.einsum("na,ni,nj->aij", taken, rows, rows), np.arange(5))
    solver = gram.regression(regression.Penalties(np.full(4, 0.5), np.full(4, 2.0)))
    assert (rows @ solver.weights(rows.T @ (taken * targets[:, None])))[taken > 0] == pytest.approx(expected)


@pytest.mark.parametrize("features", ["linear", "tiles"])
def test_sums_that_are_updated_and_added_up_are_those_of_the_rows(features):
    rng = np.random.default_rng(0)
    log = ut.read_log(
        state=rng.normal(size=900),
        action=rng.integers(3, size=900),
        reward=rng.normal(size=900),
        next_state=rng.normal(size=900),
        terminated=rng.random(900) < 0.2,
        episode=np.arange(900),
    )
    settings = checked(True, 0.9, False, "batch", None, 0.0, 1.0, 0)
    stats = Estimator(log, (), settings.features_for(features, log), settings, None).pilot
    (rows,) = log.chunks()
    x, following = (dense(stats.dataset.features.with_constant(each)) for each in (rows.states, rows.next_states))
    for _ in range(3):
        chooser, weights = rng.normal(size=(2, *stats.shape))
        backups = 0.9 * ~rows.terminated * (following @ weights)[np.arange(900), (following @ chooser).argmax(axis=1)]
        found = stats.bootstrap(greedy_under(stats, chooser)).ahead(weights)
        assert found == pytest.approx(x.T @ (np.eye(3)[rows.actions] * backups[:, None]), abs=1e-8)


def test_an_importance_that_was_not_found_leaves_only_the_rewards_range(monkeypatch):
    log, solve = ut.write_log(ut.random_problem(6, 2, seed=0), steps=2000), krylov.solve

    def failing(apply, right, metric, accuracy, *rounding):
        return replace(solve(apply, right, metric, accuracy, *rounding), settled=bool(rounding))

    monkeypatch.setattr(krylov, "solve", failing)
    rewards = np.concatenate([chunk.rewards for chunk in log.chunks()])
    estimate = ut.evaluate(log, "uniform", discount=0.5, features="linear")
    assert estimate.interval == pytest.approx((2 * rewards.min(), 2 * rewards.max()))
