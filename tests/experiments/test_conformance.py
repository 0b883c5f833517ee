import math

import pytest

import untriad as ut
from untriad.algorithms import ALGORITHMS
from untriad.experiments.conformance import ConformanceError


def td_error(t):
    return t.reward + t.discount * t.next_value - t.value


class BoundedTD(ut.Classic):
    state_values = True

    @staticmethod
    def rule(t):
        return ut.update(x=t.rho * math.tanh(td_error(t)))


@pytest.mark.parametrize("algorithm", [*ALGORITHMS, BoundedTD])
def test_rules_conform(algorithm):
    assert ut.check_algorithm(algorithm) is None


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (lambda t: td_error(t), "must return"),
        (lambda t: ut.update(x=td_error(t)), "ignores `rho`"),
        (lambda t: ut.update(x=t.rho * (t.reward + 0.9 * t.next_value - t.value)), "past the end"),
        (lambda t: ut.update(x=t.rho * td_error(t), next_x=t.discount * t.reward), "gradient = True"),
        (lambda t: ut.update(x=t.rho * math.inf), "not finite"),
        (lambda t: ut.update(x=t.rho * (t.reward - t.value)), "cycle of three states"),
    ],
)
def test_a_faulty_rule_is_told_its_fault(rule, cause):
    with pytest.raises(ConformanceError, match=cause):
        ut.check_algorithm(type("Faulty", (BoundedTD,), {"rule": staticmethod(rule)}))


def test_a_rule_that_cannot_be_compiled_says_so():
    class Prying(BoundedTD):
        @staticmethod
        def rule(t):
            return ut.update(x=t.rho * len(dir(t)))

    with pytest.raises(ut.InputError, match="Prying cannot be compiled"):
        ut.Learner(Prying(), 3, 0.5).update([1, 0, 0], 1, [0, 1, 0])
