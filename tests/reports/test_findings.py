import math

import numpy as np
import pytest
from made_up_estimates import comparison, estimate


@pytest.mark.parametrize(
    ("values", "winner", "verdict"),
    [
        ({"a": 12}, "a", '"a" earns 2.0 more than the logged policy (95% interval 1.0 to 3.0).'),
        (
            {"a": 10.5},
            None,
            'The log cannot tell "a" from the logged policy: the difference is +0.5',
        ),
        ({"a": 8}, None, '"a" earns less than the logged policy'),
        ({"a": 7, "b": 8}, None, 'Every policy here earns less than the logged one; the closest is "b"'),
        ({"a": 7, "b": 9.5}, None, 'No policy is shown to beat the logged one; the highest is "b"'),
        ({"a": 12, "b": 13, "c": 5}, "b", 'but it is not shown to beat "a".'),
        ({"a": 12, "b": 15, "c": 5}, "b", "and more than every other policy here."),
        ({"a": 12, "b": estimate(20, 15)}, "a", 'but it is not shown to beat "b".'),
        ({"a": 12, "b": math.nan}, "a", 'but it is not shown to beat "b".'),
        ({"a": 7, "b": math.nan}, None, "No policy is shown to beat"),
        ({"a": 11.1, "b": 9, "c": 9}, None, "which the best of 3 could reach by luck."),
        ({"a": estimate(10 + 1e-14, 0)}, None, "cannot tell"),
        ({"a": math.nan}, None, "no verdict"),
        ({}, None, "The logged policy earns 10"),
    ],
)
def test_the_verdict_claims_what_the_intervals_show(values, winner, verdict, tmp_path):
    found = comparison(**values)
    assert found.to_dict()["winner"] == winner
    assert verdict in found.to_dict()["verdict"]
    assert verdict in str(found)
    found.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert verdict in page
    assert "nan" not in page


def test_the_best_of_many_equal_policies_seldom_wins():
    draws = 10 + np.random.default_rng(0).normal(size=(300, 20)) / 1.96
    wins = [comparison(**dict(zip("abcdefghijklmnopqrst", row, strict=True))).findings.winner for row in draws]
    assert (draws.max(axis=1) > 11).mean() > 0.3
    assert np.mean([each is not None for each in wins]) < 0.05


def test_cautions_come_first_and_once():
    found = comparison(a=estimate(12, cautions=("Thin.", "Odd log.")), b=estimate(9, cautions=("Odd log.",)))
    found.estimates["logged"] = estimate(10, cautions=("Odd log.",))
    assert str(found).splitlines()[:3] == ['"a": Thin.', "Odd log.", ""]
