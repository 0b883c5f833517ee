import json
from pathlib import Path

import numpy as np
import pytest

import untriad as ut
from untriad.algorithms import make_algorithm
from untriad.problems import kolter

DATA = Path(__file__).parents[1] / "data"
REFERENCE = json.loads((DATA / "small-problem.fixed-points.json").read_text())


@pytest.mark.parametrize("case", [each for each in REFERENCE if not each["softmax_share"] and each["ridge"]])
def test_reference_fixed_points(case):
    report = ut.analyze(DATA / "small-problem.json", make_algorithm(case["algorithm"], ridge=case["ridge"]))
    assert report.weights == pytest.approx(case["weights"], abs=1e-8)
    assert report.reward_rate == pytest.approx(case["reward_rate"], abs=1e-8)
    assert sum(vars(report.error_parts).values()) == pytest.approx(report.error)


@pytest.mark.parametrize(
    ("name", "algorithm", "ranges"),
    [
        ("baird-prediction", ut.TD(ridge=0), [(0.022178, 0.239250)]),
        ("baird-prediction", ut.TD(ridge=0, target=None), [(0, 0.239250)]),
        ("baird-control", ut.QLearning(ridge=0), [(0.003168, 0.034179)]),
        ("w-to-2w", ut.TD(ridge=0), [(0, 0.47)]),
        ("w-to-2w", ut.TD(ridge=0, target=None), [(0, 0.47)]),
        ("w-to-2w-control", ut.QLearning(ridge=0), [(0, 7.425 - 6.25)]),
        # The joint update [[−1, 6], [−2, 6 − η]] has determinant 6 + η and trace 5 − η.
        ("differential-divergence", ut.DifferentialQEvaluation(ridge=0, target=None), [(0, 5)]),
        ("boyan", ut.TD(), []),
    ],
)
def test_unstable_ridges(name, algorithm, ranges):
    np.testing.assert_allclose(ut.analyze(name, algorithm).unstable_ridges, ranges, atol=1e-6)


KOLTER = {
    0: (0.019488, 2.772529, 0.417209),
    0.01: (0.683923, 1.307189, 2.569473),
    0.02: (0.927049, 1.382252, 3.574796),
    0.03: (1.053033, 1.405593, 2.290293),
}


@pytest.mark.parametrize(("ridge", "errors"), KOLTER.items())
def test_kolter(ridge, errors):
    assert [ut.analyze(kolter(p), ut.TD(ridge=ridge)).error for p in (0.5, 0.7, 0.9)] == pytest.approx(errors, abs=1e-6)


def test_the_error_splits_into_features_sampling_and_ridge():
    parts = ut.analyze(kolter(0.7), ut.TD(ridge=0.01)).error_parts
    least = 0.01 / np.hypot(1, 1.06)  # the distance from (1, 1.05) to the line through (1, 1.06)
    assert vars(parts) == pytest.approx(
        {"features": least, "sampling": 2.772529 - least, "ridge": 1.307189 - 2.772529}, abs=1e-6
    )


def test_episodic_problems():
    assert ut.analyze("boyan", "td").weights == pytest.approx([-24, -16, -8, 0], abs=1e-9)
    assert ut.analyze("random-walk-tabular", "td").weights == pytest.approx(np.array([-179, 145, 361, 505, 601]) / 665)
    assert ut.analyze("random-walk-inverted", "td").error < 1e-9
    assert ut.analyze("random-walk-dependent", "td").weights == pytest.approx([-0.187546, 0.324983, 0.719203], abs=1e-6)


def test_access_control():
    problem = ut.load_problem("access-control")
    assert ut.analyze(problem, "differential-q-learning").reward_rate == pytest.approx(2.7476419506, abs=1e-9)
    assert ut.analyze(problem, "differential-q-evaluation").reward_rate == pytest.approx(2.181413, abs=1e-6)
    uniform = problem.replace(policy=problem.behavior)
    assert ut.analyze(uniform, "differential-q-evaluation").reward_rate == pytest.approx(1.698242, abs=1e-6)


def test_the_theorem_is_loose_on_baird():
    report = ut.analyze("baird-prediction", "td")
    assert (report.verdict, report.ridge) == ("stable", 0)
    assert report.theorem.ridge == pytest.approx(22.3, abs=0.01)
    assert ut.analyze("baird-prediction", ut.TD(ridge=22.4)).verdict == "proved"


def test_no_fixed_point():
    report = ut.analyze("w-to-2w-control", ut.QLearning(ridge=0))
    assert (report.verdict, report.weights, report.error) == ("unstable", None, None)
    assert "No fixed point" in str(report)
    assert ut.analyze("w-to-2w-control", ut.QLearning(ridge=2)).weights == pytest.approx([6.25 / (8.25 - 7.425)])


def test_two_fixed_points_and_the_start_decides():
    # With negated rewards the target's map is −1 + 1.188θ above 0, and −1 + 0.594θ below.
    problem = ut.load_problem("w-to-2w-control")
    problem = problem.replace(rewards=-problem.rewards)
    near = ut.analyze(problem, ut.QLearning(ridge=0))
    assert (near.verdict, near.stability.runs_away) == ("stable", True)
    assert near.weights == pytest.approx([-1 / (1 - 0.594)])
    assert [(each.weights[0], each.stable) for each in near.other_solutions] == [(pytest.approx(1 / 0.188), False)]
    for start, verdict in ((5.2, "stable"), (5.4, "unstable")):
        assert ut.analyze(problem.replace(initial_weights=[start]), ut.QLearning(ridge=0)).verdict == verdict


@pytest.mark.parametrize(
    ("name", "algorithm", "words"),
    [
        ("boyan", ut.TD(step_size=50, target=None), "diverges all the same"),
        ("baird-prediction", ut.TD(step_size=0.01, ridge=0, target=ut.Periodic(1)), "diverges all the same"),
        ("baird-prediction", ut.TD(ridge=0, target=ut.Periodic(100)), "fixed period"),
        ("boyan", ut.TD(target=ut.Polyak(inner_radius=5, outer_radius=6)), "ball of radius 5"),
    ],
)
def test_settings_that_spoil_a_verdict_are_named(name, algorithm, words):
    assert words in ut.analyze(name, algorithm).lines()[1]


def test_the_papers_settings_need_no_caution():
    algorithm = ut.TD(step_size=0.01, ridge=0, target=ut.Polyak(0.01, inner_radius=1, outer_radius=1))
    assert ut.analyze("baird-prediction", algorithm).cautions == []


def test_the_norm_penalty_is_refused():
    with pytest.raises(ut.InputError, match="norm penalty"):
        ut.analyze("boyan", ut.TD(ridge=0.1, penalty="norm"))


@pytest.mark.parametrize("name", ut.algorithms.PAPER)
def test_features_that_are_all_zero(name):
    problem = ut.random_problem(3, 2, 2, seed=0).replace(features=np.zeros((3, 2, 2)))
    report = ut.analyze(problem, name)
    assert (report.weights.tolist(), report.unstable_ridges) == ([0, 0], [])


def test_the_plot_shades_the_unstable_range():
    upper, lower = ut.analyze("baird-prediction", "td").plot().axes
    ridges, margins = lower.lines[0].get_data()
    assert ((margins < 0) == ((ridges > 0.022178) & (ridges < 0.23925))).all()
    assert upper.patches[0].get_x() == pytest.approx(0.022178, abs=1e-6)
