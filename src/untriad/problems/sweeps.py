"""Compiled sweeps over some rows of a sparse matrix. At a thousand states, SciPy's calls outlast its arithmetic."""

import numpy as np
from scipy import sparse

from untriad._base.arrays import Floats, Indices
from untriad._base.compiling import compiled
from untriad._base.interrupts import no_lost_interrupts


def sweep(
    matrix: sparse.csr_array, starts: Indices, ends: Indices, discount: float, paid: Floats, values: Floats, count: int
) -> tuple[Floats, Floats]:
    """The last two v of `count` times `v ← paid + discount·Pv`. P's rows are the entries from `starts` to `ends`."""
    earlier, values = np.empty(len(values)), values.copy()
    with no_lost_interrupts():
        return compiled(_sweep)(starts, ends, matrix.indices, matrix.data, discount, paid, earlier, values, count)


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
