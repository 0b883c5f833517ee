"""The ridge search, on made-up ranges of safety."""

import pytest

from untriad.solvers.ridge import RidgeSearch


class Ranges(RidgeSearch):
    heaviest, merit, last_resort = 4.0**5, "fine", "flattens all"

    def __init__(self, *ranges):
        self.ranges = ranges

    def fault(self):
        return None if self.safe(0.0) else "it fails"

    def safe(self, ridge):
        return any(low <= ridge <= high for low, high in self.ranges)

    def pick(self):
        return self.second_safe_rung(4.0**-5, 0.0)


def test_no_ridge_where_none_is_needed_and_the_heaviest_where_none_helps():
    assert Ranges((0, 1)).choose().ridge == 0
    assert Ranges().choose().ridge == 1024
    assert Ranges().choose().reason == "Without a ridge it fails; only one that flattens all is safe."


def test_a_lone_safe_rung_is_passed_over():
    assert Ranges((0.05, 0.07), (3, 1e9)).choose().ridge == 16


@pytest.mark.parametrize("edge", [1e-6, 0.47, 9.0])
def test_candidates_start_at_the_highest_edge(edge):
    ridges = Ranges((edge / 1000, edge / 100), (edge, 1e9)).near_edge(8)
    assert edge <= ridges[0] <= 1.02 * edge
    assert ridges == sorted(ridges)
