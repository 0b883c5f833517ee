import pickle

import numpy as np
import pytest
from scipy import sparse

from untriad._base.errors import InputError
from untriad.algorithms import TD, DifferentialQLearning, QEvaluation, QLearning
from untriad.problems import Problem, check_learnable, random_problem

SWAP = {"transitions": [[[1, 0], [0, 1]], [[0, 1], [1, 0]]], "rewards": [[1, 2], [3, 4]], "discount": 0.5}
POLICY = [[0.25, 0.75], [1, 0]]


def damaged(form, part, position, value):
    matrix = sparse.csr_array(np.reshape(SWAP["transitions"], (4, 2))).asformat(form)
    getattr(matrix, part)[position] = value
    return matrix


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transitions": np.ones((2, 2, 3)) / 3}, r"transitions has shape \(2, 2, 3\)"),
        ({"transitions": [[[1, 0], [1]], [[0, 1], [1, 0]]]}, "equal lengths"),
        ({"transitions": [[[1, 0], [0, 1]], [[0.5, 0.4], [1, 0]]]}, "state 1, action 0 sum to 0.9"),
        ({"transitions": [[[1, 0], [0, 0]], [[0, 1], [1, 0]]]}, "state 0, action 1 sum to 0,"),
        ({"transitions": [[[1, 0], [-0.5, 1.5]], [[0, 1], [1, 0]]]}, "state 0, action 1 holds the negative"),
        ({"transitions": [[[1, 0], [0, 1]], [[0, 1], [1, np.nan]]]}, "nan at state 1, action 1, next state 1"),
        ({"transitions": damaged("csr", "indices", 0, 2)}, "out of range"),
        ({"transitions": damaged("csc", "indices", 0, -1)}, "out of range"),
        ({"transitions": damaged("coo", "col", 0, 9)}, "out of range"),
        ({"features": damaged("csr", "indptr", 1, 99)}, "features is a damaged sparse matrix"),
        ({"features": damaged("csr", "indptr", -1, 0)}, "features is a damaged sparse matrix"),
        ({"features": np.ones((3, 2))}, "features has shape"),
        ({"features": sparse.csr_array((2, 2**40))}, "features, and the limit"),
        ({"transitions": sparse.coo_array((10**12, 10**12))}, "states, and the limit"),
        ({"rewards": [[1, 2], [np.inf, 4]]}, "inf at state 1, action 0"),
        ({"rewards": [[1, 2], [None, 4]]}, "only real numbers"),
        ({"rewards": [1, 2]}, "rewards has shape"),
        ({"discount": 1.5}, "discount must be"),
        ({"policy": [[1, 0], [1, 1]]}, "policy at state 1 sum to 2"),
        ({"terminal": [0, 2]}, "true or false"),
        ({"terminal": [1, 1]}, "Every state"),
        ({"terminal": [0, 1], "start": [0, 1]}, "start puts all"),
        ({"initial_weights": [1, 2, 3]}, "initial_weights has shape"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        Problem(**SWAP | changes)


def test_rounding_is_removed():
    problem = Problem(np.full((3, 1, 3), 0.333), np.zeros((3, 1)), start=np.float32([0.1, 0.9, -1e-8]))
    np.testing.assert_allclose(problem.transitions.toarray(), 1 / 3, rtol=1e-15)
    assert problem.start.sum() == pytest.approx(1, abs=1e-15)
    assert problem.start[2] == 0


def test_terminal_states_loop_for_nothing_and_are_never_drawn():
    transitions, rewards = [[[0.25, 0.75]], [[0, 0]]], [[[4, 8]], [[5, 5]]]
    problem = Problem(transitions, rewards, terminal=[False, True], policy=[[1], [0]], sampling=[0.5, 0.5])
    assert problem.transitions.toarray().tolist() == [[0.25, 0.75], [0, 1]]
    assert problem.rewards.tolist() == [[7], [0]]
    assert problem.start.tolist() == problem.sampling.tolist() == [1, 0]
    assert problem.outcome_rewards.tolist() == problem.replace(discount=1).outcome_rewards.tolist() == [4, 8, 0]
    with pytest.raises(InputError, match="give rewards"):
        problem.replace(transitions=transitions)


def test_sparse_input_becomes_canonical():
    matrix = sparse.csr_array(([0.5, 0.25, 0.25, 0, 1], [1, 0, 1, 0, 1], [0, 3, 5]), shape=(2, 2))
    result = Problem(matrix, np.zeros((2, 1))).transitions
    assert (result.data.tolist(), result.indices.tolist()) == ([0.25, 0.75, 1], [0, 1, 1])
    assert matrix.nnz == 5


def test_a_problem_cannot_be_changed_even_after_pickling():
    features = np.ones((2, 2, 1))
    original = Problem(**SWAP, features=features)
    features[:] = 7
    for problem in (original, pickle.loads(pickle.dumps(original))):
        assert (problem.feature_matrix(QLearning()) == 1).all()
        for array in (problem.transitions.indices, problem.behavior, problem.feature_matrix(QLearning())):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 9
        problem.transitions.indices = np.array([9])
        assert problem.transitions.indices.tolist() == [0, 1, 1, 0]
        with pytest.raises(AttributeError, match="replace"):
            problem.discount = 2


def test_replace_changes_only_what_it_is_given():
    problem = random_problem(9, 3, 20, seed=1, successors=4, active=2)
    changed = problem.replace(discount=0.1)
    assert (problem.discount, changed.discount) == (0.9, 0.1)
    assert (changed.transitions != problem.transitions).nnz == (changed.features != problem.features).nnz == 0
    assert (changed.behavior == problem.behavior).all()
    with pytest.raises(InputError, match="Did you mean 'behavior'"):
        problem.replace(behaviour=None)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("features", "weights", "algorithm", "matrix", "initial"),
    [
        (None, [1, 2], QLearning(), np.eye(4), [1, 1, 2, 2]),
        (None, [4, 8, 1, 2], TD(), np.eye(2), [7, 1]),
        ([[1, 2], [3, 0]], [5, 6], TD(), [[1, 2], [3, 0]], [5, 6]),
        ([[1, 2], [3, 0]], [5, 6], QLearning(), [[1, 2, 0, 0], [0, 0, 1, 2], [3, 0, 0, 0], [0, 0, 3, 0]], [5, 6, 5, 6]),
        ([[4], [8], [1], [2]], None, TD(), [[7], [1]], [0]),
        ([[4], [8], [1], [2]], [3], QEvaluation(), [[4], [8], [1], [2]], [3]),
    ],
)
def test_features_and_weights_fit_the_algorithm(form, features, weights, algorithm, matrix, initial):
    problem = Problem(**SWAP, features=features and form(features), initial_weights=weights, policy=POLICY)
    np.testing.assert_array_equal(sparse.csr_array(problem.feature_matrix(algorithm)).toarray(), matrix)
    assert problem.initial(algorithm).tolist() == initial


def test_check_asks_for_what_the_algorithm_needs():
    problem = Problem(**SWAP | {"discount": None})
    check_learnable(problem, DifferentialQLearning())
    with pytest.raises(InputError, match="evaluates a policy"):
        check_learnable(problem, QEvaluation())
    with pytest.raises(InputError, match="no discount"):
        check_learnable(problem, QLearning())
    with pytest.raises(InputError, match="no way to end"):
        check_learnable(problem.replace(discount=1), QLearning())


def test_coverage_matters_only_for_td_in_visited_states():
    problem = Problem(**SWAP, behavior=[[1, 0], [1, 0]], policy=[[1, 0], [0, 1]])
    check_learnable(problem, QEvaluation())
    check_learnable(problem.replace(start=[1, 0]), TD())
    with pytest.raises(InputError, match="state 1, action 1"):
        check_learnable(problem, TD())


def test_discount_one_needs_the_policy_to_end_but_control_only_a_way_out():
    problem = Problem(SWAP["transitions"], [[-1, 0], [0, 0]], 1, policy=[[1, 0]] * 2, terminal=[0, 1])
    check_learnable(problem, QLearning())
    with pytest.raises(InputError, match="from state 0 the policy never"):
        check_learnable(problem, QEvaluation())
    with pytest.raises(InputError, match="loop through state 0"):
        check_learnable(problem.replace(rewards=[[1, 0], [0, 0]]), QLearning())
