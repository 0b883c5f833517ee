import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from untriad import InputError
from untriad.features import KINDS, Column, Schema, fit_features

SCALED = ["linear", "tiles", "fourier", "rbf"]


def numbers(count):
    return Schema(tuple(Column(f"x{j}") for j in range(count)))


def dense(features, states):
    rows = features.transform(np.asarray(states, float))
    assert rows.shape == (len(states), features.size)
    if not sparse.issparse(rows):
        return rows
    assert all((np.diff(row) > 0).all() for row in np.split(rows.indices, rows.indptr[1:-1]))
    return rows.toarray()


def regress(features, states, targets):
    rows = dense(features, states)
    return np.linalg.solve(rows.T @ rows + 1e-8 * np.eye(features.size), rows.T @ targets)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("labels", [3, 100])
def test_a_constant_holds_in_states_never_seen(kind, labels):
    random = np.random.default_rng(0)
    schema = Schema((Column("x"), Column("c", tuple(range(labels))), Column("same")))
    sample = np.column_stack([random.normal(size=300), random.integers(labels, size=300), np.full(300, 7.0)])
    features = fit_features(kind, schema, sample, **({"table_size": 500} if kind == "tiles" else {}))
    strangers = [[0, -1, 7], [1e308, 0, -1e308], [-50, -1, 8]]
    both = dense(features, [*sample, *strangers])
    assert_allclose(both @ features.weights_of_one()[1], 1)
    assert np.abs(both).max() < 20
    assert dense(features, np.empty((0, 3))).size == 0


@pytest.mark.parametrize("kind", SCALED)
@pytest.mark.parametrize("unit", [2.0**100, 2.0**-100, 2.0**900, 2.0**-900])
def test_units_change_nothing(kind, unit):
    sample = np.random.default_rng(1).normal(size=(400, 2))
    expected = dense(fit_features(kind, numbers(2), sample), sample)
    scaled = sample * [unit, 1]
    assert_allclose(dense(fit_features(kind, numbers(2), scaled), scaled), expected, atol=1e-9)


@pytest.mark.parametrize("kind", SCALED)
@pytest.mark.parametrize("outlier", [9999, 1e30, -1.7e308])
def test_outliers_leave_the_rest_resolved(kind, outlier):
    sample = np.random.default_rng(2).random((1000, 1))
    clean = sample[50:].copy()
    sample[:50] = outlier
    features = fit_features(kind, numbers(1), sample)
    assert_allclose(features.apply(clean, regress(features, clean, clean[:, 0])), clean[:, 0], atol=0.02)
    assert np.abs(dense(features, sample)).max() < 6


@pytest.mark.parametrize("kind", ["tiles", "fourier", "rbf"])
def test_a_curved_surface_is_learned(kind):
    states = np.random.default_rng(3).random((5000, 2))
    surface = np.sin(4 * states[:, 0]) * np.cos(3 * states[:, 1])
    features = fit_features(kind, numbers(2), states[:4000])
    errors = features.apply(states[4000:], regress(features, states[:4000], surface[:4000])) - surface[4000:]
    assert errors.std() < 0.1 * surface.std()


def test_linear_is_the_standard_score_and_keeps_a_rare_flag():
    sample = np.column_stack([np.random.default_rng(4).normal(5, 3, 1000), np.arange(1000) == 3, np.full(1000, 0.3)])
    sample[::2, 2] = 0.1 + 0.2
    rows = dense(fit_features("linear", numbers(3), sample), sample)
    varied = sample[:, :2]
    assert_allclose(rows[:, 1:3], (varied - varied.mean(axis=0)) / varied.std(axis=0), atol=1e-12)
    assert_array_equal(rows[:, [0, 3]], [[1, 0]] * 1000)


def test_a_new_label_is_the_average_label():
    schema = Schema((Column("c", ("a", "b")),))
    features = fit_features("linear", schema, [[0], [0], [0], [1]])
    assert_array_equal(dense(features, [[1], [-1]]), [[1, 0, 1], [1, 0.75, 0.25]])


def test_fourier_terms():
    features = fit_features("fourier", numbers(2), np.zeros((1, 2)), terms=5, bounds=(0, [2, 4]))
    u, v = 0.25 * np.pi, 0.75 * np.pi
    assert_allclose(dense(features, [[0.5, 3]])[0, 3:], np.cos([u, v, 2 * u, 2 * v, u + v]), atol=1e-12)


def test_rbf_terms():
    sample = np.random.default_rng(5).normal(size=(200, 3))
    features = fit_features("rbf", numbers(3), sample, centres=7)
    standard = (sample - sample.mean(axis=0)) / sample.std(axis=0)
    distances = np.linalg.norm(standard[:, None] - features.centres, axis=2)
    assert_allclose(dense(features, sample)[:, 4:], np.exp(-0.5 * (distances / features.radii) ** 2), atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_one_state_is_enough(kind):
    assert np.isfinite(dense(fit_features(kind, numbers(3), [[1, 2, 3]]), [[1, 2, 3], [0, 0, 0]])).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_table_agrees_with_a_dict(seed):
    random = np.random.default_rng(seed)
    sample, asked = random.integers(-9, 9, (2, 300, seed + 1)) * 0.5
    expected = {state: index for index, state in enumerate(sorted(set(map(tuple, sample))))}
    table = fit_features("tabular", numbers(seed + 1), sample)
    found = [expected.get(tuple(-state), -1) for state in asked]  # with -0.0
    assert table.indices(-asked).tolist() == found == [table.active(-state)[0] for state in asked]
    weights = random.normal(size=(table.size, 2))
    values = [weights[index] if index >= 0 else weights.mean(axis=0) for index in found]
    assert_allclose(table.apply(-asked, weights), values)
    assert_allclose(dense(table, -asked) @ weights, values)


def test_tiles_are_shifted_grids():
    states = np.random.default_rng(6).random((200, 2))
    features = fit_features("tiles", numbers(2), states, tilings=8, tiles=[4, 5], bounds=(0, 1), constant=False)
    for t in range(8):
        rows, columns = np.floor(states * [4, 5] + [t / 8, 3 * t % 8 / 8]).T
        assert_array_equal(features.transform(states).indices[t::8], 30 * t + 6 * rows + columns)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 6, 7, 20, 50])
@pytest.mark.parametrize("options", [{}, {"tilings": 5, "table_size": 5000}, {"table_size": 997}])
def test_each_tiling_keeps_to_its_block_and_every_column_counts(width, options):
    states = np.random.default_rng(width).normal(size=(100, width))
    features = fit_features("tiles", numbers(width), states, **options)
    found = features.transform(states).indices.reshape(100, -1)
    ends = np.cumsum(features.blocks)
    assert ((ends - features.blocks <= found) & (found < ends)).all()
    assert features.size <= options.get("table_size", 2**16)
    assert_array_equal([features.active(state) for state in states], found)
    assert all((features.active(9 * unit) != features.active(-9 * unit)).any() for unit in np.eye(width))


def test_hashing_spreads_like_chance():
    grid = np.indices((9,) * 4).reshape(4, -1).T / 8
    features = fit_features("tiles", numbers(4), grid, tilings=1, tiles=8, table_size=4096, constant=False)
    used = len(set(features.transform(grid).indices))
    assert used == pytest.approx(4096 * (1 - np.exp(-(9**4) / 4096)), rel=0.03)


@pytest.mark.parametrize("unbounded", [np.inf, np.finfo(np.float32).max])
def test_infinite_bounds_come_from_the_data(unbounded):
    sample = np.array([[0.0, -2], [1, 3]])
    features = fit_features("tiles", numbers(2), sample, bounds=([-5, -unbounded], [unbounded, unbounded]))
    assert features.box.tolist() == [[-5, -2], [1, 3]]


def test_tiles_without_data_fall_back_on_the_shared_value():
    states = np.random.default_rng(7).random((2000, 2)) * 0.5
    features = fit_features("tiles", numbers(2), states, bounds=(0, 1))
    assert features.apply(np.ones((1, 2)), regress(features, states, np.full(2000, -10.0))) < -6


def test_the_automatic_choice():
    random = np.random.default_rng(8)
    cases = [
        ("tabular", random.integers(30, size=(500, 2))),
        ("tabular", random.normal(size=(20, 47))[random.integers(20, size=500)]),
        ("tiles", random.integers(10**6, size=(500, 2))),
        ("tiles", random.normal(size=(500, 1))),
        ("rbf", random.normal(size=(500, 6))),
        ("linear", random.normal(size=(500, 47))),
    ]
    assert [fit_features("auto", numbers(s.shape[1]), s).kind for _, s in cases] == [kind for kind, _ in cases]


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("tile", {}, "Did you mean 'tiles'"),
        (3, {}, "a name, a function or a transformer"),
        ("tiles", {"tilings": 0}, "tilings"),
        ("tiles", {"tiles": [1, 2, 3]}, "each of the 2"),
        ("tiles", {"table_size": 2**40}, "table_size"),
        ("tiles", {"bounds": (1, 0)}, "low end is above"),
        ("fourier", {"bounds": 3}, "bounds must be"),
        (lambda states: states[0], {}, "a row of numbers for each"),
        (lambda states: states * np.nan, {}, "not finite"),
    ],
)
def test_bad_requests(kind, options, message):
    with pytest.raises(InputError, match=message):
        fit_features(kind, numbers(2), np.eye(2), **options)


@pytest.mark.parametrize("kind", ["tabular", "tiles"])
@pytest.mark.parametrize("state", [[1.0], [1.0, 2, 3], [0, np.inf]])
def test_compiled_loops_refuse_a_wrong_state(kind, state):
    features = fit_features(kind, numbers(2), np.eye(2))
    with pytest.raises(InputError, match="2 finite numbers"):
        features.active(state)
    with pytest.raises(InputError):
        features.transform([state])
