"""What `Learner.update` accepts, and what it refuses."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from plain import as_sparse, learned, part, transitions
from scipy import sparse

import untriad as ut

FORMATS = ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"]


def result(data, name="q-learning"):
    learner = ut.Learner(name, np.shape(data["x"])[-1], 0.9)
    learner.update(**data)
    return learned(learner)


def refused(name, good, bad, message):
    """The bad update is named, and leaves no trace: not now, nor in what is learned next."""
    learner, untouched = (ut.Learner(name, 43, 0.9) for _ in range(2))
    learner.update(**good)
    untouched.update(**good)
    with pytest.raises(ut.InputError, match=message):
        learner.update(**bad)
    for _ in range(2):
        np.testing.assert_allclose(learned(learner), learned(untouched), rtol=1e-12, atol=1e-14)
        assert learner.steps == untouched.steps
        learner.update(**good)
        untouched.update(**good)


def whole_numbers():
    data = transitions(ut.QLearning, 20)
    return {name: np.ceil(np.abs(values.astype(float))) for name, values in data.items()}


LAYOUTS = {
    **{kind: lambda a, kind=kind: a.astype(kind) for kind in ("f2", "f4", ">f8", "g", "i8", "u1", "O")},
    "list": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "read-only": lambda a: np.frombuffer(a.tobytes()).reshape(a.shape),
    "unaligned": lambda a: np.frombuffer(b"0" + a.tobytes(), offset=1).reshape(a.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_dense_layouts(layout):
    data = whole_numbers()
    np.testing.assert_array_equal(result({name: LAYOUTS[layout](a) for name, a in data.items()}), result(data))


@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("dtype", [float, np.float32, np.int8])
@pytest.mark.parametrize("form", FORMATS)
def test_sparse_formats(form, dtype, family):
    data = whole_numbers()
    given = as_sparse(data, lambda a: getattr(sparse, f"{form}_{family}")(a.astype(dtype)))
    np.testing.assert_allclose(result(given), result(data), atol=1e-12)


@pytest.mark.parametrize("name", ["x", "next_x"])
def test_one_side_sparse(name):
    data = whole_numbers()
    np.testing.assert_allclose(result(data | {name: sparse.coo_array(data[name])}), result(data), atol=1e-12)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.coo_array, sparse.dok_array])
def test_one_transition_as_sparse_vectors(kind):
    data = part(transitions(ut.TD, 1), 0) | {"rho": 1.0}
    given = data | {name: kind(data[name]) for name in ("x", "next_x")}
    np.testing.assert_allclose(result(given, "td"), result(data, "td"), atol=1e-12)


@pytest.mark.parametrize("form", [dict, as_sparse])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    ("name", "column"),
    [("td", "rho"), ("td", "next_x"), ("differential-q-learning", "rewards")]
    + [(name, column) for name in ("q-learning", "gradient-q-learning") for column in ("x", "next_x")],
)
def test_values_that_are_not_finite(name, column, value, form):
    good, bad = (transitions(ut.algorithms.ALGORITHMS[name], 30) for _ in range(2))
    bad[column].flat[-1], bad["terminated"][-1] = value, True
    refused(name, good, form(bad), f"of {column} is not finite")


def test_a_fault_in_a_late_piece_undoes_the_earlier_ones():
    good = transitions(ut.TD, 2000)
    x = good["x"].astype(np.float32)
    x[1999, 0] = np.nan
    refused("td", good, good | {"x": x}, "Row 1999 of x")


@pytest.mark.parametrize("form", [dict, as_sparse])
@pytest.mark.parametrize(
    ("name", "column", "value"),
    [
        *[("td", "x", np.ones(shape)) for shape in [(4, 42), (4, 44), (4, 1, 43), ()]],
        *[("td", "x", value) for value in (None, "text", [[1], [1, 2]], np.ones((4, 43), complex))],
        *[("td", "next_x", np.ones(shape)) for shape in [(3, 43), (4, 42), (4, 2, 43), (43,)]],
        *[("q-learning", "next_x", np.ones(shape)) for shape in [(4, 43), (3, 3, 43), (4, 0, 43), (4, 3, 42)]],
        *[("q-learning", "next_x", sparse.csr_array(shape)) for shape in [(11, 43), (0, 43), (12, 44)]],
        *[("td", "rewards", value) for value in (1.0, None, np.ones(5), np.ones((2, 2)), ["a"] * 4, [1, 1, 1, None])],
        *[("td", "rho", value) for value in (np.ones(3), [1, 1, 1, -1])],
        *[
            ("td", flag, value)
            for flag in ("terminated", "truncated")
            for value in ([True], [0, 0, 0, 2], [np.nan] * 4)
        ],
        *[("q-learning", "mask", value) for value in (np.ones((4, 2)), np.ones((3, 4)), np.full((4, 3), 0.5))],
        ("q-learning", "rho", np.ones(4)),
        ("td", "mask", np.ones((4, 1))),
    ],
)
def test_bad_arguments(name, column, value, form):
    good = form(transitions(ut.algorithms.ALGORITHMS[name], 4))
    refused(name, good, good | {column: value}, rf"\b{column} (must|is)")


def put(place, value):
    def damage(array):
        array[place] = value(array.dtype) if callable(value) else value
        return array

    return damage


OUT_OF_RANGE = [put(-1, 10_000), put(-1, -1), put(-1, lambda kind: 2**32 + 1 if kind == np.int64 else 2**31 - 1)]
RESHAPED = [lambda a: a[:-1], lambda a: a[None]]
INDICES = [*OUT_OF_RANGE, *RESHAPED, put(0, 43), lambda a: a + 0.5]
POINTERS = [*OUT_OF_RANGE, *RESHAPED, put(0, -1), put(1, 10**8), put(1, -1), lambda a: put(1, 10**8)(0 * a)]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("form", "field", "damage"),
    [(form, "indices", damage) for form in ("csr", "csc", "bsr") for damage in INDICES]
    + [(form, "indptr", damage) for form in ("csr", "csc", "bsr") for damage in POINTERS]
    + [(form, "data", damage) for form in ("csr", "csc", "bsr", "coo", "dia") for damage in RESHAPED]
    + [("coo", "coords", damage) for damage in INDICES],
)
def test_damaged_sparse_matrices(form, field, damage, dtype):
    good = as_sparse(transitions(ut.TD, 6))
    matrix = good["x"].asformat(form).copy()
    if field == "coords":
        matrix.coords = matrix.row.astype(dtype), damage(matrix.col.astype(dtype))
    else:
        setattr(matrix, field, damage(getattr(matrix, field).astype(float if field == "data" else dtype)))
    for column in ("x", "next_x"):
        refused("td", good, good | {column: matrix}, rf"\b{column} (is|has) ")


@pytest.mark.parametrize("columns", [[43], [-1], [2**40], [], [0, 1]])
def test_damaged_lists_of_columns(columns):
    good, matrix = as_sparse(transitions(ut.TD, 6)), sparse.lil_array((6, 43))
    matrix.rows[5], matrix.data[5] = columns, [1.0]
    refused("td", good, good | {"x": matrix}, "x is a damaged")


def fenced(array):
    """A copy that ends where readable memory does."""
    room = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + room), mmap.PAGESIZE, 0) == 0
    copy = memory[room - array.nbytes : room].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("size", [1, 7, 13, 43, 48])
def test_nothing_is_read_past_the_last_row(size):
    data = transitions(ut.GradientQLearning, 9, size, density=1)
    guarded = {name: fenced(values) for name, values in data.items()}
    compressed = as_sparse(guarded)
    for matrix in (compressed["x"], compressed["next_x"]):
        matrix.data, matrix.indices, matrix.indptr = map(fenced, (matrix.data, matrix.indices, matrix.indptr))
    for given in (guarded, compressed):
        np.testing.assert_allclose(
            result(given, "gradient-q-learning"), result(data, "gradient-q-learning"), atol=1e-12
        )
