import json
import runpy
import tracemalloc
from dataclasses import replace
from pathlib import Path

import fixed_points
import numpy as np
import pytest
from scipy import sparse

import untriad as ut
from untriad.algorithms import PAPER, make_algorithm
from untriad.analysis import System, from_problem, large, measures, stability
from untriad.analysis.linear import moments
from untriad.analysis.ranges import unstable_ranges
from untriad.problems import hostile_problem, true_values, visitation

ROOT = Path(__file__).parents[2]
TARGETS = (None, ut.Polyak(), ut.Periodic(1000))


def judged(problem, algorithm, ridge=0.0):
    return stability(from_problem(ut.load_problem(problem), algorithm), algorithm, ridge)


@pytest.mark.parametrize("case", json.loads((ROOT / "tests/data/small-problem.fixed-points.json").read_text()))
def test_reference_fixed_points_by_both_solvers(case):
    options = {"softmax_share": case["softmax_share"]} if case["softmax_share"] else {}
    algorithm = make_algorithm(case["algorithm"], **options)
    found = judged(ROOT / "tests/data/small-problem.json", algorithm, case["ridge"])
    assert found.stable
    assert found.fixed_point.weights == pytest.approx(case["weights"], abs=1e-8)
    assert found.fixed_point.reward_rate == pytest.approx(case["reward_rate"], abs=1e-8)
    iterated = large.find_point(found.transitions, algorithm, case["ridge"])
    assert iterated[:4] == pytest.approx(case["weights"], abs=1e-8)


@pytest.mark.parametrize("name", sorted(set(PAPER) - {"td"}))
@pytest.mark.parametrize("seed", range(3))
def test_fixed_points_match_the_textbook(name, seed):
    problem, algorithm = ut.random_problem(7, 3, 4, seed=seed), make_algorithm(name, ridge=0.1)
    weights, _ = fixed_points.fixed_point(problem, algorithm)
    assert judged(problem, algorithm, 0.1).fixed_point.weights == pytest.approx(weights, abs=1e-7)


def test_known_spectra():
    assert judged("baird-prediction", ut.TD(target=None)).margin == pytest.approx(-0.239250, abs=1e-6)
    assert vars(judged("w-to-2w", ut.TD()).rates) == pytest.approx(
        {"target": -0.188, "weights": -0.47, "features": 2.5}
    )
    plain, slow, periodic = (judged("differential-divergence", ut.DifferentialQEvaluation(target=t)) for t in TARGETS)
    assert plain.eigenvalue == pytest.approx(-3)
    assert (slow.margin, abs(slow.eigenvalue.imag)) == pytest.approx((0.2, 0.748), abs=1e-3)
    assert 1 - periodic.margin == pytest.approx(1.095, abs=1e-3)


@pytest.mark.parametrize("name", PAPER)
def test_a_table_is_proved_without_a_solve(name):
    found = judged(ut.random_problem(30, 3, seed=0), make_algorithm(name))
    assert found.verdict == "proved"
    assert "outcome" not in vars(found)


@pytest.mark.parametrize("states", [8, 200])
@pytest.mark.parametrize("name", sorted(set(PAPER) - {"gradient-q-learning"}))
def test_an_episodic_table_finds_the_true_values(name, states):
    problem, algorithm = ut.random_problem(states, 2, seed=1, successors=6), make_algorithm(name)
    problem = problem.replace(terminal=np.arange(states) % 7 == 0, discount=1, rewards=-np.abs(problem.rewards))
    estimate = judged(problem, algorithm).fixed_point.estimate[None]
    assert measures.errors(problem, algorithm, estimate) < 1e-6
    assert measures.values(problem, algorithm, estimate) == pytest.approx(true_values(problem, algorithm).value)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", [ut.QEvaluation, ut.QLearning, ut.DifferentialQEvaluation])
def test_a_rotation_into_more_features_changes_nothing(kind, target):
    for seed in range(6):
        problem, algorithm = hostile_problem(seed), kind(target=target)
        width = problem.features.shape[1]
        rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(width + 3, width)))[0]
        plain, turned = (
            judged(problem, algorithm),
            judged(problem.replace(features=problem.features @ rotation.T), algorithm),
        )
        assert plain.stable == turned.stable
        if plain.stable:
            assert turned.fixed_point.weights @ rotation == pytest.approx(plain.fixed_point.weights, rel=1e-6)


def test_weights_that_no_data_reaches_stay_where_they_start():
    # State 1 is never sampled, so it keeps its value of 3, and state 0 bootstraps from that.
    problem = ut.Problem(
        [[[0, 1]], [[0, 1]]], [[1], [0]], 0.5, policy=[[1], [1]], sampling=[1, 0], initial_weights=[0, 3]
    )
    assert judged(problem, ut.TD()).fixed_point.weights == pytest.approx([2.5, 3])
    assert judged(problem, ut.TD(), 1.0).fixed_point.weights == pytest.approx([0.5, 0])


@pytest.mark.parametrize("target", TARGETS)
def test_ranges_agree_with_a_plain_scan(target):
    ridges, unstable = np.geomspace(1e-6, 1e3, 150), 0
    for seed in range(12):
        algorithm = ut.QEvaluation(target=target)
        transitions = from_problem(hostile_problem(seed), algorithm)
        ranges, found = unstable_ranges(transitions, algorithm), moments(transitions)
        for ridge in ridges * np.trace(found.gram):
            held = found.gram + ridge * np.eye(len(found.gram))
            values = np.linalg.eigvals(held - found.cross if target is None else np.linalg.solve(held, found.cross))
            worst = -values.real if target is None else values.real - 1 if target == TARGETS[1] else abs(values) - 1
            assert (worst.max() > 0) == any(low <= ridge <= high for low, high in ranges)
        unstable += bool(ranges)
    assert unstable >= 2


def test_moments_add_up_over_chunks():
    algorithm = ut.DifferentialQEvaluation()
    whole = from_problem(ut.random_problem(6, 2, 4, seed=0), algorithm)
    first, second = (
        moments(
            replace(
                whole, **{key: getattr(whole, key)[rows] for key in ("features", "shares", "rewards", "successors")}
            )
        )
        for rows in (slice(5), slice(5, None))
    )
    point = System(first + second, algorithm).equilibrium(0.01).point
    assert point == pytest.approx(stability(whole, algorithm, 0.01).fixed_point.estimate)


def test_a_behavior_that_follows_the_weights_restarts_with_the_episode():
    problem = ut.load_problem("random-walk-tabular")
    transitions = from_problem(problem, ut.QLearning(epsilon=0.2))
    wanted = visitation(problem, [[0.1, 0.9]] * 6).ravel()
    assert transitions.shares_at(np.repeat([0.0, 1.0], 5)) == pytest.approx(wanted)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", [ut.QEvaluation, ut.DifferentialQEvaluation])
def test_iterated_eigenvalues_match_dense_ones(kind, target):
    problem, algorithm = ut.random_problem(60, 2, 50, seed=3, successors=2, active=3), kind(target=target)
    found = judged(problem, algorithm, 1e-3)
    assert large.judge(found.transitions, algorithm, 1e-3).margin == pytest.approx(found.margin, rel=0.1, abs=1e-6)


@pytest.mark.parametrize(("ridge", "verdict"), [(0.0, "stable"), (0.1, "unstable"), (0.3, "stable")])
def test_many_features_need_no_dense_matrix(ridge, verdict):
    baird, copies = ut.load_problem("baird-prediction"), 1000
    problem = ut.Problem(
        sparse.block_diag([baird.transitions] * copies, format="csr"),
        np.zeros((7 * copies, 2)),
        0.99,
        sparse.block_diag([sparse.csr_array(baird.features)] * copies, format="csr"),
        np.tile(baird.behavior, (copies, 1)),
        np.tile(baird.policy, (copies, 1)),
    )
    tracemalloc.start()
    found = judged(problem, ut.TD(), ridge / copies).verdict
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == verdict
    assert peak < 8 * (8 * copies) ** 2 / 10


def test_verdicts_agree_with_long_runs():
    trial = runpy.run_path(str(ROOT / "benchmarks/verdicts.py"))["trial"]
    trials = [
        trial(seed) for seed in range(90) if seed % 18 in (0, 1, 6, 7)
    ]  # td and q-learning: few kernels to compile
    doubtful = [each["seed"] for each in trials if not each["agrees"]]
    assert len(doubtful) <= 2
    assert all(trial(seed, slowdown=20)["agrees"] for seed in doubtful)  # a verdict is about small steps
    assert {"settles", "diverges"} <= {each["run"] for each in trials}
