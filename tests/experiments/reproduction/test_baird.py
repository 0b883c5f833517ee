"""The paper's experiments at full size, against the median final errors of an independent implementation."""

import csv
import math

import pytest

import untriad as ut


def near(median, *statuses):
    return statuses, 0.85 * median, 1.15 * median


BOUNDED = ("converged", "unsettled")  # for plateaus, where the reference has a median but no status
DIVERGES = (["diverged"], 1e3, math.inf)
ZERO = (["converged"], 0, 1e-9)

# For each experiment, at weights 0, 0.01 and 0.1 of the penalty: the status, and bounds on the median.
EXPECTED = {
    "baird": {
        ("prediction", "none"): [DIVERGES] * 3,
        ("prediction", "polyak"): [ZERO, (BOUNDED, 1e-4, 4e-4), near(13.0, *BOUNDED)],
        ("control", "none"): [DIVERGES] * 3,
        ("control", "polyak"): [near(9.1, "unsettled"), near(5.1, "unsettled"), near(42.6, *BOUNDED)],
        ("control-softmax", "none"): [DIVERGES] * 3,
        ("control-softmax", "polyak"): [near(5.3, "unsettled"), near(3.0, "unsettled"), near(22.9, *BOUNDED)],
    },
    "baird-ridge": {
        ("prediction", "none"): [DIVERGES] * 3,
        ("prediction", "polyak"): [ZERO, ZERO, (["diverged"], 2e21, 2e23)],
        ("control", "none"): [DIVERGES, DIVERGES, ZERO],
        ("control", "polyak"): [near(9.1, "unsettled"), (["diverged"], 2e4, 8e4), ZERO],
        ("control-softmax", "none"): [DIVERGES, DIVERGES, ZERO],
        ("control-softmax", "polyak"): [near(5.3, "unsettled"), near(102, "diverged"), ZERO],
    },
}


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def cell(row):
    return row["experiment"], row["target"], float(row["ridge"])


@pytest.mark.parametrize("figure", EXPECTED)
def test_every_cell(figure, tmp_path):
    ut.reproduce(figure, out=tmp_path)
    found = {cell(row): (row["status"], float(row["median_error"])) for row in read(tmp_path / f"{figure}.csv")}
    expected = {
        (*panel, ridge): outcome
        for panel, outcomes in EXPECTED[figure].items()
        for ridge, outcome in zip((0, 0.01, 0.1), outcomes, strict=True)
    }
    assert found.keys() == expected.keys()
    wrong = {
        key: found[key]
        for key, (statuses, low, high) in expected.items()
        if found[key][0] not in statuses or not low <= found[key][1] <= high
    }
    assert not wrong

    curves = read(tmp_path / f"{figure}-curves.csv")
    assert [int(row["step"]) for row in curves] == list(range(0, 500_001, 5000)) * len(expected)
    assert float(curves[0]["median_error"]) == pytest.approx(math.sqrt(6 * 3**2 + 12**2))
    ends = {cell(row): float(row["median_error"]) for row in curves if row["step"] == "500000"}
    assert ends == {key: median for key, (_, median) in found.items()}
    assert (tmp_path / f"{figure}.png").read_bytes().startswith(b"\x89PNG")
