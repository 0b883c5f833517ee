import numpy as np
import pytest
from scipy import sparse

from untriad.features.actions import ActionLayout, expected


@pytest.mark.parametrize("interleaved", [False, True])
def test_pairs_predict_what_the_table_of_weights_does(interleaved):
    rng, layout = np.random.default_rng(0), ActionLayout(5, 3, interleaved)
    features = sparse.random_array((7, 5), density=0.4, rng=rng, format="csr")
    arrays, weights = (features.data, features.indices, features.indptr), rng.normal(size=15)
    values = features @ (weights.reshape(5, 3) if interleaved else weights.reshape(3, 5).T)
    states, actions, policy = rng.integers(7, size=7), rng.integers(3, size=7), rng.dirichlet(np.ones(3), 7)
    assert features @ layout.table(weights) == pytest.approx(values)
    assert layout.pairs(arrays) @ weights == pytest.approx(values.ravel())
    assert layout.pairs(arrays, actions=actions) @ weights == pytest.approx(values[np.arange(7), actions])
    assert layout.pairs(arrays, states, actions) @ weights == pytest.approx(values[states, actions])
    mixed = expected(layout.pairs(arrays), policy.ravel(), np.arange(8) * 3)
    assert mixed @ weights == pytest.approx((values * policy).sum(axis=1))
