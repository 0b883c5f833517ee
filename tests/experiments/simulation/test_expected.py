"""The expected path and the target's ODE, against closed forms, the plain equations and simulated runs."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest
from plain import Plain
from scipy.linalg import expm

import untriad as ut
from untriad.algorithms import Algorithm
from untriad.algorithms.rule import update
from untriad.problems import visitation

FREE = ut.Polyak(0.01, None, None)
KINDS = [ut.QEvaluation, ut.QLearning, ut.GradientQLearning, ut.DifferentialQEvaluation, ut.DifferentialQLearning]


def test_classic_td_on_baird():
    path = ut.expected_path("baird-prediction", ut.TD(step_size=0.01, ridge=0, target=None), steps=1000)
    assert path.weights[-1, 7] == pytest.approx(335.001209, abs=1e-6)
    assert path.errors[0] == pytest.approx(14.071247)


@pytest.mark.parametrize("ridge", [0, 0.47, 1])
def test_w_to_2w_grows_by_its_known_factor(ridge):
    path = ut.expected_path("w-to-2w", ut.TD(step_size=0.05, ridge=ridge, target=None), steps=25, record_every=10)
    assert path.recorded_steps.tolist() == [0, 10, 20, 25]
    assert path.weights[:, 0] == pytest.approx((1 + 0.05 * (0.47 - ridge)) ** path.recorded_steps)


def mean_step(plain, problem):
    """The mean of the plain equations' step over every transition."""
    algorithm, features = plain.algorithm, problem.feature_matrix(plain.algorithm).reshape(3, 2, -1)
    chances = problem.transitions.toarray().reshape(3, 2, 3) * visitation(problem)[..., None]
    main = aux = 0
    for (state, action, after), chance in np.ndenumerate(chances):
        each = copy.copy(plain)
        choices = features[after] if algorithm.control else problem.policy[after : after + 1] @ features[after]
        each.step(features[state, action], problem.rewards[state, action], choices, 1.0)
        main, aux = main + chance * each.main, aux + chance * each.u
    each.target = main if each.target is each.main else each.target
    each.main, each.u = main, aux
    return each


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("target", "penalty"),
    [(None, "ridge"), (ut.Periodic(7), "norm"), (ut.Polyak(0.2, 0.9, 1), "ridge"), (ut.Polyak(0.2, None, 1), "ridge")],
)
def test_each_step_is_the_mean_of_the_plain_equations(kind, target, penalty):
    problem = ut.random_problem(3, 2, 4, seed=1).replace(initial_weights=[1, -2, 0.5, 1])
    algorithm = kind(step_size=ut.Decay(0.1, delay=10), ridge=0.05, penalty=penalty, target=target)
    plain = Plain(algorithm, problem.initial_weights, problem.discount)
    for _ in range(40):
        plain = mean_step(plain, problem)
    path = ut.expected_path(problem, algorithm, steps=40)
    assert path.weights[-1] == pytest.approx(plain.main[1:])
    assert path.target_weights[-1] == pytest.approx(plain.target[1:])
    if algorithm.differential:
        assert (path.reward_rates[-1], path.target_reward_rates[-1]) == pytest.approx((plain.main[0], plain.target[0]))
    if algorithm.gradient:
        assert path.aux_weights[-1] == pytest.approx(plain.u)


@pytest.mark.parametrize(
    ("problem", "algorithm"),
    [
        ("random-walk-dependent", ut.TD(step_size=0.005, ridge=0.01, target=FREE)),
        ("random-walk-dependent", ut.TD(ridge=0, step_size=0.005)),
        ("baird-control", ut.QLearning(step_size=0.002, ridge=0.1, target=FREE, softmax_share=0.5)),
    ],
)
def test_the_path_is_near_the_mean_of_runs(problem, algorithm):
    mean = np.mean([run.weights for run in ut.simulate(problem, algorithm, steps=2000, seeds=400)], axis=0)
    path = ut.expected_path(problem, algorithm, steps=2000).weights
    assert np.linalg.norm(path[-1] - mean) < 0.02 * np.linalg.norm(path[-1] - path[0])


def test_the_automatic_ridge_is_the_one_that_analysis_chooses():
    path, flow = ut.expected_path("w-to-2w", "td"), ut.target_flow("w-to-2w", "td")
    assert path.ridge == flow.ridge == ut.analyze("w-to-2w", "td").ridge > 0.47
    assert max(path.errors[-1], flow.errors[-1]) < path.errors[0]


def test_a_path_that_blows_up_ends_in_infinite_errors():
    path = ut.expected_path("w-to-2w", ut.TD(step_size=10, ridge=0, target=None), steps=1000)
    assert np.isfinite(path.errors[:10]).all()
    assert path.errors[-1] == np.inf
    assert "blew up" in [text.get_text() for text in path.plot().axes[0].get_legend().get_texts()]


@pytest.mark.parametrize("ridge", [0, 2])
def test_the_flow_on_w_to_2w_control(ridge):
    flow = ut.target_flow("w-to-2w-control", ut.QLearning(ridge=ridge, target=FREE), duration=10)
    push, slope = 6.25 / (6.25 + ridge), 7.425 / (6.25 + ridge)
    assert flow.weights == pytest.approx(push + slope * flow.target_weights)
    assert flow.target_weights[:, 0] == pytest.approx(push * np.expm1((slope - 1) * flow.times) / (slope - 1))


def test_one_projection_reflects_and_two_do_not():
    one, two = (ut.target_flow("w-to-2w", ut.TD(ridge=0, target=ut.Polyak(0.01, inner, 10))) for inner in (None, 9))
    assert one.target_weights[:, 0] == pytest.approx(np.minimum(np.exp(0.188 * one.times), 10))
    assert one.reflections[[0, -1], 0] == pytest.approx([0, -1.88])
    assert two.target_weights[-1, 0] == pytest.approx(9)
    assert not two.reflections.any()
    assert one.plot().axes[0].get_lines()[2].get_ydata()[-1] == pytest.approx(1.88)


def test_a_stiff_flow_is_not_mistaken_for_a_diverging_one():
    problem = ut.load_problem("w-to-2w").replace(features=[[1], [-100]], sampling=[1, 0])  # θ̇ = −100θ
    flow = ut.target_flow(problem, ut.TD(ridge=0, target=FREE), duration=10)
    assert flow.target_weights[:, 0] == pytest.approx(np.exp(-100 * flow.times), abs=1e-4)


def test_the_differential_flow_spirals_at_its_known_rate():
    flow = ut.target_flow("differential-divergence", ut.DifferentialQEvaluation(ridge=0, target=FREE), duration=10)
    matrix = np.array([[-1, 6], [-0.2, 0.6]])  # on (θʳ, θ); its eigenvalues are −0.2 ± 0.748i
    assert [flow.target_reward_rates[-1], flow.target_weights[-1, 0]] == pytest.approx(expm(10 * matrix)[:, 1], 1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("radii", [(None, None), (None, 1), (0.9, 1)])
def test_the_flow_is_the_limit_of_a_slow_target(kind, radii):
    features = np.random.default_rng(0).normal(size=(4, 2, 2)) @ [[1, 0, 1], [0, 1, 1]]  # dependent
    problem = ut.random_problem(4, 2, seed=2).replace(features=features, initial_weights=[2, 1, -1])
    algorithm = kind(step_size=0.2, ridge=0, target=ut.Polyak(0.001, *radii))
    path, flow = ut.expected_path(problem, algorithm, steps=2000), ut.target_flow(problem, algorithm, duration=2)
    assert path.target_weights == pytest.approx(flow.target_weights[::2], abs=0.05)


def test_what_has_no_expected_dynamics_is_refused():
    @dataclass(frozen=True, kw_only=True)
    class Squared(Algorithm):
        name = "squared"
        rule = staticmethod(lambda t: update(x=t.reward - t.value**2))

    with pytest.raises(ut.InputError, match="not linear"):
        ut.expected_path("kolter", Squared(ridge=0))
    with pytest.raises(ut.InputError, match="Polyak"):
        ut.target_flow("kolter", ut.TD(target=None))
    with pytest.raises(ut.InputError, match="duration"):
        ut.target_flow("kolter", "td", duration=-1)
    with pytest.raises(ut.InputError, match="steps"):
        ut.expected_path("kolter", "td", steps=0)
