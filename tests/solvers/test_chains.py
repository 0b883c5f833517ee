"""Chains against dense linear algebra."""

import numpy as np
import pytest
from scipy import sparse

from untriad.solvers.chains import Chain, Mixing


@pytest.mark.parametrize("discount", [0.99999, 1.0])
@pytest.mark.parametrize("ring", [False, True])
def test_only_a_slow_chain_is_factored_and_both_are_exact(ring, discount):
    rng, size = np.random.default_rng(0), 600
    at = np.repeat(np.arange(size), 30)
    to = (at + rng.integers(-1, 2, len(at))) % size if ring else rng.integers(size, size=len(at))
    moves = sparse.csr_array((np.full(len(at), discount / 30), (at, to)))
    left, right = -np.ones((size, 1)), np.full((size, 1), 1 / size)  # the mean value is the rate
    earned, mixing = rng.normal(size=size), Mixing()
    chain = Chain(moves, left, right, earned, np.zeros(size), mixing)
    matrix = np.eye(size) - moves.toarray() - left @ right.T
    for solved, system in ((chain.step(np.inf, 1e-10), matrix), (chain.visits(earned, 1e-10), matrix.T)):
        assert solved.settled
        assert solved.point == pytest.approx(np.linalg.solve(system, earned), rel=1e-6, abs=1e-5)
    assert mixing.slow == (mixing.fill > 0) == ring


def test_a_large_random_chain_is_never_factored():
    rng, size = np.random.default_rng(0), 5000
    moves = sparse.csr_array(
        (np.full(2 * size, 0.999 / 2), (np.arange(2 * size) // 2, rng.integers(size, size=2 * size)))
    )
    earned, none, mixing = rng.random(size), np.zeros((size, 0)), Mixing(slow=True)
    values = Chain(moves, none, none, earned, np.zeros(size), mixing).step(np.inf, 1e-9).point
    assert values == pytest.approx(earned + moves @ values, abs=1e-6)
    assert mixing.fill == 0
