import numpy as np
import pytest

from untriad.solvers import krylov


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_it_matches_a_direct_solve_in_any_norm(seed, weighted):
    rng = np.random.default_rng(seed)
    matrix, right, scales = np.eye(40) + rng.normal(size=(40, 40)) / 8, rng.normal(size=40), rng.lognormal(size=40)
    solved = krylov.solve(matrix.__matmul__, right, scales.__mul__ if weighted else None, 1e-12)
    assert solved.settled
    assert solved.point == pytest.approx(np.linalg.solve(matrix, right), abs=1e-8)


def test_a_system_without_a_solution_is_not_settled():
    assert not krylov.solve(np.array([1.0, 2, 0]).__mul__, np.ones(3), None, 1e-9).settled
