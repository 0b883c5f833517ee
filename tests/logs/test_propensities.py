"""The probability with which each logged action was taken."""

import numpy as np
import pytest

from untriad import InputError, read_log

LOG = {"state": [0, 1, 0], "action": [0, 1, 1], "reward": [1, 2, 3], "done": [0, 0, 1]}
CHANCES = np.array([0.25, 1, 0.5])


def propensities(log):
    return next(log.chunks()).propensities


@pytest.mark.parametrize("column", [{"pscore": CHANCES}, {"Action Prob": CHANCES}, {"action_logp": np.log(CHANCES)}])
def test_usual_names(column):
    np.testing.assert_allclose(propensities(read_log(LOG | column)), CHANCES)


def test_a_named_column_follows_its_rows():
    log = read_log(LOG | {"p": CHANCES, "episode": [1, 1, 0], "done": [0, 1, 1]}, propensity="p")
    assert propensities(log).tolist() == [0.5, 0.25, 1]
    assert propensities(read_log(LOG | {"p": CHANCES})) is None


def test_a_prefix_does_not_make_them_part_of_the_state():
    log = read_log(LOG | {"pulse": [60, 70, 80], "propensity": CHANCES}, state="p")
    assert (log.schema.names, propensities(log).tolist()) == (("pulse",), CHANCES.tolist())


@pytest.mark.parametrize(
    ("name", "wrong"), [("prob", 0), ("prob", 1.5), ("prob", np.nan), ("prob", "high"), ("logp", 1), ("logp", np.nan)]
)
def test_an_invalid_column_is_refused_if_named_and_left_out_if_guessed(name, wrong):
    valid = 1 if name == "prob" else 0
    columns = LOG | {name: [valid, wrong, valid]}
    with pytest.raises(InputError, match=f"row 2, column '{name}'.*probability"):
        read_log(columns, propensity=name)
    log = read_log(columns)
    assert propensities(log) is None
    assert f"Not used as propensities: row 2, column '{name}'" in str(log)
