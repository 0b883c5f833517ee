import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from untriad import InputError
from untriad.features import Column, Schema

MIXED = Schema((Column("age"), Column("ward", ("icu", "er"))))
LISTED = Schema((Column("obs_0"), Column("obs_1")))
IDS = Schema((Column("state", (10, 20, 2**60 + 1, 2**60)),))


@pytest.mark.parametrize(
    "states",
    [
        {"ward": ["er", "icu", "new"], "age": [1, 2.5, 3], "other": [0, 0, 0]},
        {" AGE": ["1", "2.5", "3"], "Ward": np.array(["er", "icu", "new"])},
        pd.DataFrame({"ward": pd.Categorical(["er", "icu", "new"]), "age": [1, 2.5, 3]}, index=[7, 3, 5]),
        pd.DataFrame([[1, "er"], [2.5, "icu"], [3, "new"]]),
        [(1, "er"), (2.5, "icu"), (3, "new")],
        [{"age": 1, "ward": "er"}, {"ward": "icu", "age": 2.5}, {"age": 3, "ward": "new"}],
        np.array([("er", 1), ("icu", 2.5), ("new", 3)], dtype=[("ward", "U3"), ("age", "f4")]),
    ],
)
def test_every_form_of_many_states(states):
    encoded, single = MIXED.parse(states)
    assert (encoded.tolist(), single) == ([[1, 1], [2.5, 0], [3, -1]], False)
    assert MIXED.decode(encoded)["ward"].tolist() == ["er", "icu", None]


@pytest.mark.parametrize(
    ("schema", "state", "expected"),
    [
        (MIXED, (4, "er"), [4, 1]),
        (MIXED, {"ward": "er", "age": 4}, [4, 1]),
        (MIXED, pd.Series({"ward": "er", "age": 4}), [4, 1]),
        (LISTED, np.float32([0.5, 2]), [0.5, 2]),
        (LISTED, {"obs": [0.5, 2]}, [0.5, 2]),
        (IDS, np.int64(20), [1]),
    ],
)
def test_one_state(schema, state, expected):
    encoded, single = schema.parse(state)
    assert (encoded.tolist(), single) == ([expected], True)


@pytest.mark.parametrize("cells", [[[1, 2], [3, 4]], ["[1, 2]", "[3,4.0]"], [np.array([1, 2]), np.array([3, 4])]])
def test_lists_in_cells(cells):
    for states in ({"obs": cells}, pd.DataFrame({"obs": cells})):
        assert LISTED.encode(states).tolist() == [[1, 2], [3, 4]]


def test_labels_survive_a_change_of_type_and_large_ids_stay_apart():
    assert IDS.encode([20.0, "10", "20.0", 30, 2**60, str(2**60 + 1)])[:, 0].tolist() == [1, 0, 1, -1, 3, 2]
    codes = Schema((Column("zip", ("007", "7", "08")),))
    assert codes.encode(["7", "007", "8", 8])[:, 0].tolist() == [1, 0, -1, 2]
    with pytest.raises(InputError, match="'007' or '7'"):
        codes.encode([7])


def test_an_accent_matches_however_it_is_composed():
    assert Schema((Column("town", ("Nice", "S\u00e8te")),)).encode("Se\u0300te").tolist() == [[1]]


def test_decoding_converts_no_label():
    labels = (1, "1a", 2.5, 2**70)
    decoded = Schema((Column("s", labels),)).decode(np.arange(4.0)[:, None])["s"]
    assert [(type(each), each) for each in decoded] == [(type(each), each) for each in labels]


def test_digits_that_spell_another_label():
    assert Schema((Column("s", (7, 112)),)).encode(["007", "1_12", " 7", "$112"])[:, 0].tolist() == [-1, -1, 0, 1]
    assert Schema((Column("s", ("1_12",)),)).encode([112, "11_2", "1_12"])[:, 0].tolist() == [-1, -1, 0]


@pytest.mark.parametrize("gap", [None, np.nan, "", pd.NA])
def test_a_gap_is_nan_in_a_number_and_a_label_in_a_category(gap):
    states = pd.DataFrame({"age": [1, gap], "ward": ["er", gap]})
    assert_array_equal(MIXED.encode(states), [[1, 1], [np.nan, -1]])
    assert_array_equal(Schema((Column("ward", ("er", None)),)).encode(states), [[0], [1]])


def test_whole_numbers_may_be_a_quantity():
    stock = Column("stock", (3, 10, None))
    assert [each.quantity for each in (stock, *MIXED.columns, Column("on", (False, True)))] == [True, *[False] * 3]
    assert_array_equal(stock.amounts(np.array([1.0, 0, 2, -1])), [10, 3, np.nan, np.nan])
    assert_array_equal(Schema((stock.as_quantity(),)).encode([7, None]), [[7], [np.nan]])


def test_no_states():
    assert_array_equal(MIXED.encode([]), np.empty((0, 2)))


@pytest.mark.parametrize(
    ("schema", "states", "message"),
    [
        (MIXED, {"age": [1]}, "no column 'ward'"),
        (MIXED, {"age": [1, "old"], "ward": ["er", "er"]}, "'age'.*row 2 holds 'old'"),
        (MIXED, {"age": [1, 2], "ward": ["er"]}, "equally long"),
        (MIXED, {"age": ["1.5", "2,5"], "ward": ["er", "er"]}, "'age'.*different decimal marks"),
        (LISTED, np.array([[1, 2], [3, np.inf]]), "'obs_1'.*row 2 holds inf"),
        (LISTED, np.zeros((4, 3)), r"2 columns.*\(4, 3\)"),
        (LISTED, [[1, 2], [3]], "equally long"),
        (LISTED, {"obs": [[1, 2, 3]]}, "lists of 2 values"),
    ],
)
def test_bad_states(schema, states, message):
    with pytest.raises(InputError, match=message):
        schema.encode(states)
