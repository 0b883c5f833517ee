"""Each figure's numbers, against closed forms and published values."""

import pytest

import untriad as ut
from untriad.experiments.reproduction import sampled


def summary(figure, folder):
    result = ut.reproduce(figure, out=folder)[figure]
    assert result.files[0].read_bytes().startswith(b"\x89PNG")
    return result.summary


def test_kolter(tmp_path):
    rows = summary("kolter", tmp_path)
    assert len(rows) == 12
    for row in rows:
        p, mean = row["p"], row["p"] + 1.06 * (1 - row["p"])
        slope = p + 1.06**2 * (1 - p) - 0.99 * 1.03 * mean + row["ridge"]
        weight = (-0.01475 * p + 0.03525 * 1.06 * (1 - p)) / slope
        assert row["error"] == pytest.approx(abs(complex(weight - 1, 1.06 * weight - 1.05)))
        assert row["stable"] == (slope > 0)


def test_baird_stability(tmp_path):
    edges = [row[key] for row in summary("baird-stability", tmp_path) for key in ("unstable_from", "unstable_to")]
    assert edges == pytest.approx([0, 0.23925, 0.022178, 0.23925, 0, 0.034179, 0.003168, 0.034179], abs=1e-6)


def test_projections(tmp_path):
    one, two = summary("projections", tmp_path)
    assert (one["final_target"], one["largest_reflection"]) == pytest.approx((10, 10 * 0.47 / 2.5))
    assert (two["final_target"], two["largest_reflection"]) == pytest.approx((9, 0), abs=1e-5)


def test_only_a_slow_target_cures_differential_divergence(tmp_path):
    found = {row["target"]: row["status"] for row in summary("differential-divergence", tmp_path)}
    assert found == {"none": "diverged", "periodic": "diverged", "polyak": "converged"}


def test_access_control(tmp_path, monkeypatch):
    monkeypatch.setattr(sampled, "RUNS", 3)
    rows = summary("access-control", tmp_path)
    assert [row["true_rate"] for row in rows] == pytest.approx([2.747642, 2.747642, 2.181413])
    assert [row["median_rate"] for row in rows] == pytest.approx([row["true_rate"] for row in rows], rel=0.04)


def test_gradient_q_learning_converges_where_q_learning_diverges(tmp_path, monkeypatch):
    monkeypatch.setattr(sampled, "RUNS", 3)
    rows = summary("gradient-q-learning", tmp_path)
    assert [row["status"] for row in rows if row["softmax_share"] == 0.1] == ["diverged", "diverged", "converged"]
    assert max(row["median_error"] for row in rows if row["algorithm"] == "gradient-q-learning") < 1e-9
