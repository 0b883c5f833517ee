"""What a run is called at its end. Baird's table, in the tests of `reproduce`, holds many more cases."""

import numpy as np
import pytest

import untriad as ut


def status(problem, steps=100_000, **settings):
    return {run.status for run in ut.simulate(problem, ut.TD(**{"ridge": 0.0} | settings), steps=steps, seeds=3)}


@pytest.mark.parametrize("inner", [9.0, None])
def test_pinned_on_the_ball_is_diverged(inner):
    assert status("w-to-2w", step_size=0.05, target=ut.Polyak(0.01, inner, 10.0)) == {"diverged"}


def test_a_ball_too_small_for_a_stable_solution_is_diverged():
    assert status("boyan", target=ut.Polyak(inner_radius=10.0)) == {"diverged"}  # the solution has norm 29.9


def test_a_ball_that_trims_only_the_null_space_is_harmless():
    assert status("baird-prediction", 300_000, step_size=0.01, target=ut.Polyak(0.01, 0.9, 1.0)) == {"converged"}


def test_slow_growth_is_diverged():
    assert status("w-to-2w", step_size=1e-4, target=None) == {"diverged"}  # e^(0.47·10) times the start


def test_a_climb_toward_the_true_values_is_unsettled():
    assert status("boyan", 2_000, step_size=0.001) == {"unsettled"}


@pytest.mark.parametrize("start", [0.0, -5.0])
def test_steps_too_small_to_move_have_not_converged(start):
    assert status(ut.load_problem("boyan").replace(initial_weights=np.full(4, start)), step_size=1e-9) == {"unsettled"}


def test_nothing_to_learn_is_converged():
    assert status(ut.load_problem("w-to-2w").replace(initial_weights=[0.0])) == {"converged"}


def test_a_table_with_few_samples_for_each_cell_has_not_converged():
    """The max then feeds on noise, and holds the values still, far above the truth."""
    problem = ut.random_problem(200, 20, seed=0, successors=3)
    runs = ut.simulate(problem.replace(rewards=problem.rewards + 10), "q-learning", steps=500_000)
    assert runs[0].status == "unsettled"


def test_a_run_that_creeps_far_from_its_fixed_point_has_not_converged():
    runs = ut.simulate("baird-prediction", ut.TDC(), steps=1_000_000, seeds=5)
    assert min(run.error for run in runs) > 0.5  # the fixed point has none
    assert {run.status for run in runs} == {"unsettled"}
