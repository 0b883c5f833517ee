import numpy as np
import pytest

from untriad.engine.sources.chain import OUTCOME, add_aliases


@pytest.mark.parametrize("power", [0, 1, 30])
def test_alias_tables_hold_the_given_chances(power):
    starts = np.cumsum([0, 1, 2, 3, 49, 1000]).astype(np.uint32)
    weights = np.random.default_rng(power).random(starts[-1]) ** power
    outcomes = np.zeros(len(weights), OUTCOME)
    add_aliases(starts, outcomes, weights)
    own = outcomes["threshold"] / 2**32
    cells = own + np.bincount(outcomes["alias"], 1 - own, len(own))
    for drawn, wanted in zip(np.split(cells, starts[1:-1]), np.split(weights, starts[1:-1]), strict=True):
        np.testing.assert_allclose(drawn / len(drawn), wanted / wanted.sum(), atol=1e-9)
