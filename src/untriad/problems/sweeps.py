"""Compiled sweeps over some rows of a sparse matrix. At a thousand states, SciPy's calls outlast its arithmetic."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from untriad.interrupts import no_lost_interrupts
from untriad.problems.tables import Floats, Indices


def sweep(
    matrix: sparse.csr_array, starts: Indices, ends: Indices, discount: float, paid: Floats, values: Floats, count: int
) -> tuple[Floats, Floats]:
    """The last two v of `count` times `v ← paid + discount·Pv`. P's rows are the entries from `starts` to `ends`."""
    earlier, values = np.empty(len(values)), values.copy()
    with no_lost_interrupts():
        return _compiled()(starts, ends, matrix.indices, matrix.data, discount, paid, earlier, values, count)


@cache
def _compiled() -> Callable[..., Any]:
    import numba  # slow to load, and small or dense problems never need it

    try:
        return numba.njit(_sweep, cache=True, nogil=True)
    except RuntimeError:  # no folder is writable
        return numba.njit(_sweep, nogil=True)


def _sweep(
    starts: Indices,
    ends: Indices,
    columns: Indices,
    chances: Floats,
    discount: float,
    paid: Floats,
    earlier: Floats,
    values: Floats,
    count: int,
) -> tuple[Floats, Floats]:
    for _ in range(count):
        earlier, values = values, earlier
        for state in range(len(values)):
            total = 0.0
            # Unsigned indices spare the test for negative ones.
            for entry in range(np.uint64(starts[state]), np.uint64(ends[state])):
                total += chances[entry] * earlier[np.uint64(columns[entry])]
            values[state] = paid[state] + discount * total
    return earlier, values
