"""The dense kernel, the sparse kernel and the plain equations give the same weights."""

import numpy as np
import pytest
from plain import Plain, as_sparse, learned, part, transitions
from scipy.sparse import csr_array

import untriad as ut
from untriad.algorithms import PAPER

every_rule = pytest.mark.parametrize("kind", PAPER.values(), ids=PAPER)
BOTH = ut.Polyak(0.1, 0.3, 0.35)
ACTIVE = {"both": BOTH, "outer": ut.Polyak(0.1, None, 0.3), "inner": ut.Polyak(0.1, 0.3, None)}
TARGETS = ACTIVE | {
    "both-idle": ut.Polyak(0.1, 100, 101),
    "outer-idle": ut.Polyak(0.1, None, 100),
    "inner-idle": ut.Polyak(0.1, 100, None),
    "free": ut.Polyak(0.1, None, None),
    "periodic": ut.Periodic(7),
    "none": None,
}
EDGES = {
    "decay": {"step_size": ut.Decay(0.3, 0.7, 20), "target": ut.Polyak(ut.Decay(0.5, 0.9, 10), 0.3, 0.35)},
    "rate-1": {"target": ut.Polyak(1.0, 0.3, 0.35)},
    "rate-1-outer": {"target": ut.Polyak(1.0, None, 0.3)},
    "rate-near-1": {"target": ut.Polyak(1 - 1e-12, None, None)},
    "period-1": {"target": ut.Periodic(1)},
    "no-ridge": {"ridge": 0.0},
    **{
        f"shrink-{ridge}-{name}": {"ridge": ridge, "target": TARGETS[name]}
        for ridge in (8 - 1e-9, 8, 8 + 1e-9, 12)  # the step size is 1/8
        for name in ("both", "outer", "periodic", "none")
    },
}


def make(kind, **settings):
    soft = {"temperature": 0.3} if kind.soft else {}
    return kind(**{"step_size": 0.125, "ridge": 0.05, "target": BOTH} | soft | settings)


def agree(algorithm, data, *feeds, start=0.2):
    """Each feed is a list of updates that together hold `data`. By default: all dense, and all sparse."""
    initial = start * np.random.default_rng(1).normal(size=data["x"].shape[1])
    plain = Plain(algorithm, initial, 0.9).update(**data)
    for feed in feeds or ([data], [as_sparse(data)]):
        learner = ut.Learner(algorithm, len(initial), 0.9, initial_weights=initial)
        for update in feed:
            learner.update(**update)
        np.testing.assert_allclose(learned(learner), np.append(plain.main, plain.target[1:]), rtol=1e-9, atol=1e-10)
    return plain


@every_rule
@pytest.mark.parametrize("penalty", ["ridge", "norm"])
@pytest.mark.parametrize("target", TARGETS)
def test_every_target_and_penalty(kind, target, penalty):
    plain = agree(make(kind, target=TARGETS[target], penalty=penalty), transitions(kind, 200))
    assert (plain.projections > 0) == (target in ACTIVE)


@every_rule
@pytest.mark.parametrize("edge", EDGES)
def test_edge_settings(kind, edge):
    agree(make(kind, **EDGES[edge]), transitions(kind, 150))


@every_rule
def test_norm_penalty_from_zero_weights(kind):
    agree(make(kind, penalty="norm"), transitions(kind, 100), start=0.0)


@every_rule
def test_without_optional_columns(kind):
    data = transitions(kind, 100)
    agree(make(kind), {name: data[name] for name in ("x", "rewards", "next_x")})


@pytest.mark.parametrize("kind", [ut.GradientQLearning, ut.DifferentialQEvaluation])
@pytest.mark.parametrize("target", [ut.Polyak(0.6, None, 0.1), ut.Polyak(0.001, 0.1, 0.2), ut.Periodic(700), None])
def test_long_runs_through_many_folds(kind, target):
    agree(make(kind, ridge=3.0, target=target), transitions(kind, 2500, size=300, density=0.02))


def test_decay_is_refreshed_at_least_every_1024_steps():
    algorithm = make(ut.TD, step_size=ut.Decay(0.1), target=ut.Polyak(ut.Decay(0.1), None, None))
    data = transitions(ut.TD, 20_000, size=3, density=1)
    data["rewards"] *= np.linspace(1, 9, 20_000)  # ever larger ones, which must not refresh it early
    agree(algorithm, data)


@pytest.mark.parametrize("size", [1, 2, 7, 8, 13, 15, 40, 41, 47, 257])
def test_widths(size):
    agree(make(ut.GradientQLearning), transitions(ut.GradientQLearning, 100, size, density=0.9))


@every_rule
@pytest.mark.parametrize("target", ["both", "outer", "periodic", "none"])
def test_switching_between_dense_and_sparse(kind, target):
    data = transitions(kind, 120)
    pieces = [part(data, slice(start, start + 10)) for start in range(0, 120, 10)]
    feeds = [[as_sparse(piece) if i % 2 == turn else piece for i, piece in enumerate(pieces)] for turn in (0, 1)]
    agree(make(kind, target=TARGETS[target]), data, *feeds)


@every_rule
@pytest.mark.parametrize("target", ["both", "outer", "periodic"])
def test_repeated_and_unsorted_indices(kind, target):
    def scrambled(matrix):
        rows, columns = matrix.nonzero()
        order = np.argsort(np.tile(rows, 2) + np.random.default_rng(0).random(2 * len(rows)))
        values = np.append(3 * matrix[rows, columns], -2 * matrix[rows, columns])
        return csr_array((values[order], np.tile(columns, 2)[order], 2 * csr_array(matrix).indptr), matrix.shape)

    data = transitions(kind, 100)
    agree(make(kind, target=TARGETS[target]), data, [as_sparse(data, scrambled)])


@pytest.mark.parametrize("form", [dict, as_sparse])
def test_converted_input_is_learned_in_pieces(form):
    data = transitions(ut.QLearning, 600)
    single = {name: data[name].astype(np.float32) for name in ("x", "next_x", "rewards")}
    agree(make(ut.QLearning), data | {name: each.astype(float) for name, each in single.items()}, [form(data | single)])


def test_a_very_wide_matrix_is_learned_in_pieces():
    algorithm, data, size = make(ut.QLearning), transitions(ut.QLearning, 800), 2**20
    wide = as_sparse(data)
    for name in ("x", "next_x"):
        wide[name].resize(wide[name].shape[0], size)
    learner = ut.Learner(algorithm, size, 0.9)
    learner.update(**wide)
    np.testing.assert_allclose(learner.weights[:43], Plain(algorithm, np.zeros(43), 0.9).update(**data).main[1:], 1e-9)
