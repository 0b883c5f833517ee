import numpy as np
import pytest
from numpy.testing import assert_allclose

from untriad.algorithms import TD, DifferentialQEvaluation, DifferentialQLearning, QEvaluation
from untriad.problems import BUILT_IN, check_learnable, kolter, load_problem, policy_values, true_values, visitation


def moments(problem):
    """TD's A and b."""
    x, shares = problem.feature_matrix(TD()), visitation(problem).sum(axis=1)
    following = problem.transitions @ (x * ~problem.terminal[:, None])
    ahead = np.einsum("sa,sad->sd", problem.policy, following.reshape(*problem.policy.shape, -1))
    return x.T * shares @ (x - problem.discount * ahead), x.T * shares @ (problem.policy * problem.rewards).sum(axis=1)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_problem_can_be_evaluated(name):
    problem = load_problem(name)
    check_learnable(problem, DifferentialQEvaluation() if problem.discount is None else QEvaluation())
    assert problem.name == name
    assert visitation(problem).sum() == pytest.approx(1)


def test_baird():
    problem = load_problem("baird-prediction")
    start = problem.feature_matrix(TD()) @ problem.initial(TD())
    assert np.linalg.norm(start) == pytest.approx(14.071247)
    assert_allclose(
        np.sort(np.linalg.eigvals(moments(problem)[0]).real), [-0.23925, -0.022178, 0] + [4 / 7] * 5, atol=1e-6
    )
    control = load_problem("baird-control")
    q = (control.feature_matrix(QEvaluation()) @ control.initial(QEvaluation())).reshape(7, 2)
    assert_allclose(q, np.column_stack([np.ones(7), start]))


def test_w_to_2w():
    assert moments(load_problem("w-to-2w"))[0].item() == pytest.approx(-0.47)


@pytest.mark.parametrize(("p", "error"), [(0.5, 0.019488), (0.7, 2.772529), (0.9, 0.417209)])
def test_kolter(p, error):
    problem = kolter(p)
    estimate = problem.features @ np.linalg.solve(*moments(problem))
    assert np.linalg.norm(estimate - true_values(problem, TD()).v) == pytest.approx(error, abs=1e-6)


def test_access_control():
    problem = load_problem("access-control")
    assert true_values(problem, DifferentialQLearning()).value == pytest.approx(2.7476419506, abs=1e-10)
    assert true_values(problem, DifferentialQEvaluation()).value == pytest.approx(2.181413, abs=1e-6)
    assert policy_values(problem, problem.behavior, average_reward=True).value == pytest.approx(1.698242, abs=1e-6)


def test_boyan():
    problem = load_problem("boyan")
    assert_allclose(true_values(problem, TD()).v, problem.features @ [-24, -16, -8, 0])


def test_random_walk():
    problem = load_problem("random-walk-dependent")
    assert_allclose(true_values(problem, TD()).v * 665, [-179, 145, 361, 505, 601, 0])
    assert_allclose(np.linalg.solve(*moments(problem)), [-0.187546, 0.324983, 0.719203], atol=1e-6)
    assert_allclose(load_problem("random-walk-inverted").features[:5], (1 - np.eye(5)) / 2)
