import numpy as np
import pytest

import untriad as ut
from untriad.analysis.measures import MEASURES, measure

# One action, and two states that swap: the values are (4/3, 2/3), and each state has half the visits.
SWAP = ut.Problem([[[0, 1]], [[1, 0]]], [[1], [0]], 0.5, features=[[1], [2]], policy=[[1], [1]])
# One state, whose two actions pay 1 and 3.
BANDIT = ut.Problem([[[1], [1]]], [[1, 3]], 0.5)


def test_measures_of_a_prediction():
    expected = {
        "error": np.sqrt(17) / 3,
        "weighted_error": np.sqrt(17 / 18),
        "rmspbe": 1 / np.sqrt(2.5),  # δ is (1, −1.5), so E[δx] is −1
        "weight_norm": 1,
    }
    for name, value in expected.items():
        assert measure(name, SWAP, ut.TD(), np.array([[1.0, 0.0]])) == pytest.approx([value])


def test_measures_under_average_reward():
    algorithm, estimates = ut.DifferentialQEvaluation(), np.array([[-0.5, 0.5], [-0.5, 0.75]])
    for name in ("rmspbe", "reward_rate_error"):
        assert measure(name, SWAP, algorithm, estimates) == pytest.approx([0, 0.25])
    assert measure("weighted_error", SWAP, algorithm, estimates) == pytest.approx([0, 0])


def test_measures_of_control():
    estimates = np.array([[1, 0, 0], [4, 6, 0], [0, 0, 0], [np.nan, 0, 0]])
    np.testing.assert_allclose(measure("policy_value", BANDIT, ut.QLearning(), estimates), [2, 6, 4, np.nan])
    np.testing.assert_allclose(measure("rmspbe", BANDIT, ut.QLearning(), estimates), [2.5, 0, 5**0.5, np.nan])


@pytest.mark.parametrize("name", ["policy_value", "reward_rate_error", "rmsbpe"])
def test_a_measure_that_does_not_apply_is_named(name):
    with pytest.raises(ut.InputError, match=name if name in MEASURES else "rmspbe"):
        measure(name, SWAP, ut.TD(), np.zeros((1, 2)))
