import pytest
from made_up_estimates import comparison, estimate

from untriad.offline.result import Measured, Segment


@pytest.mark.parametrize(
    ("discount", "horizon", "name"),
    [
        (1, None, "total reward of an episode"),
        (1, 12, "total reward of the first 12 steps"),
        (0.9, 12, "return of the first 12 steps at discount 0.9"),
        (0.9, 1, "reward of the first step"),
        (None, None, "reward per step"),
    ],
)
def test_the_quantity_is_named(discount, horizon, name):
    assert f"12,345 ({name})" in str(estimate(12345, 500, discount=discount, horizon=horizon))


def test_the_part_beyond_the_log_is_told_where_it_matters():
    for show in (str, lambda found: str(comparison(a=found))):
        assert "37.0% of" in show(estimate(12, beyond_log=0.37))
        assert "later" not in show(estimate(12, beyond_log=0.001))


def test_segments_show_their_gain():
    segments = (Segment(None, 0.25, 14, (13, 15), 11, Measured(3, (2.5, 3.5)), 0.1),)
    rows = [line.split() for line in str(estimate(12, by="region", segments=segments)).splitlines()]
    assert ["(missing)", "25.0%", "14.0", "+3.0", "+2.5", "to", "+3.5", "10.0%"] in rows


def test_a_table_fits_80_columns_and_loses_no_name():
    long = "a rather long name for a policy, as a file's path can be"
    lines = str(comparison(**{long: 12.5, "東京\x1b[2J": 3})).splitlines()
    start = next(i for i, line in enumerate(lines) if line.startswith("Policy "))
    table = lines[start : lines.index("", start)]
    assert table[1] == long
    assert table[2].split()[0] == "12.5"
    assert table[3].startswith("東京\\x1b[2J")
    assert len(table[0]) == len(table[2]) == len(table[3]) + 2 <= 80
