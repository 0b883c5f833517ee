from types import SimpleNamespace

import numpy as np
import pytest

from untriad._base.distinct import RowIndex, distinct_rows


@pytest.mark.parametrize("width", [0, 1, 2, 5])
def test_rows_are_numbered_as_a_dict_would(width):
    rng = np.random.default_rng(width)
    rows = rng.integers(-9, 9, (3000, width)) * rng.choice([-1.0, 1.0], (3000, width))  # with both zeros
    index, known = RowIndex(width), {}
    for part in np.split(rows, [0, 1, 5, 40, 1000]):
        assert index.find(part).tolist() == [known.get(tuple(row), -1) for row in part]
        before = len(known)
        expected = [known.setdefault(tuple(row), len(known)) for row in part]
        numbers, new = index.add(part)
        assert numbers.tolist() == expected
        assert new.tolist() == [expected.index(number) for number in range(before, len(known))]
    assert list(map(tuple, index.rows)) == list(known)
    assert list(map(tuple, distinct_rows(rows))) == sorted(known)


@pytest.mark.parametrize("odd", [-0.0, np.nan, -np.nan, np.inf])
def test_rows_get_the_same_numbers_before_the_compiler_is_loaded(odd, monkeypatch):
    rows = np.random.default_rng(0).integers(4, size=(90, 2)).astype(float)
    rows[[3, 40]] = [odd, 1], [abs(odd), 1]

    def numbered(loaded):
        """The compiler is loaded before that one of the three parts."""
        index, found = RowIndex(2), []
        for place, part in enumerate(np.split(rows, 3)):
            monkeypatch.setattr("untriad._base.distinct.sys", SimpleNamespace(modules=["numba"] * (place >= loaded)))
            try:
                found += [index.find(part).tolist(), *(each.tolist() for each in index.add(part))]
            except ValueError as error:
                return str(error)
        return found

    assert numbered(0) == numbered(1) == numbered(2) == numbered(3)
