import dataclasses
import math

import pytest

import untriad as ut
from untriad.algorithms import PAPER, make_algorithm


@pytest.mark.parametrize(
    ("options", "target"),
    [
        ({}, ut.Polyak()),
        ({"no_target": False}, ut.Polyak()),
        ({"no_target": True}, None),
        ({"target_period": 5}, ut.Periodic(5)),
        ({"target_rate": 0.1, "inner_radius": "none", "outer_radius": 2}, ut.Polyak(0.1, None, 2)),
    ],
)
@pytest.mark.parametrize("name", PAPER)
def test_flat_options(name, options, target):
    assert make_algorithm(name, ridge=0.5, **options) == PAPER[name](ridge=0.5, target=target)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"step_size": value}, "step_size") for value in (0, -1, math.nan, math.inf, "fast", None, True)],
        *[({"ridge": value}, "ridge") for value in (-1, math.nan, None)],
        *[({"target_rate": value}, "target rate") for value in (0, 1.5, ut.Decay(2))],
        *[({"target_period": value}, "target period") for value in (0, 2.5)],
        ({"penalty": "lasso"}, "penalty 'lasso'"),
        ({"inner_radius": 2, "outer_radius": 1}, "inner_radius .* above outer_radius"),
        ({"outer_radius": 0}, "outer_radius"),
        ({"target_rate": 0.1, "no_target": True}, "different target networks"),
        ({"temperature": 0}, "temperature"),
        ({"softmax_share": 1.1}, "softmax_share"),
        ({"epsilon": -0.1}, "epsilon"),
        ({"epsilon": 0.1, "softmax_share": 0.5}, "not both"),
        ({"stepsize": 0.1}, "Did you mean 'step_size'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ut.InputError, match=message):
        make_algorithm("q-learning", **options)


@pytest.mark.parametrize(("field", "value"), [("start", 0), ("power", 1.5), ("power", -1), ("delay", 0)])
def test_bad_decay(field, value):
    with pytest.raises(ut.InputError, match=field):
        ut.Decay(**{"start": 0.1, field: value})


def test_a_target_must_be_a_network():
    with pytest.raises(ut.InputError, match="target must be"):
        ut.TD(target=0.01)


def test_settings_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        ut.TD().ridge = 1
