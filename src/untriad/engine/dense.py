"""The dense store: w, θ and u one after another, each padded with zeros to whole lanes.

Rows of features are a C-contiguous matrix. A run without a target network has θ at the address of w.
"""

from typing import NamedTuple

import numpy as np

from untriad.engine.binding import inline
from untriad.engine.lanes import LANES, load, load_first, opaque, plus, pointer, prefetch, store, times, total, zeros
from untriad.engine.state import AUX, TARGET, TINY, WEIGHTS, Change, Floats, Memory, Pointer, Products, Run, unrolled

import os
_AHEAD = int(os.environ.get('AH',512))  # floats between a read and its prefetch
_MOST_UNROLLED = 4  # times LANES features


class Rows(NamedTuple):
    values: Floats
    lanes: tuple[int, ...] = ()  # see `unrolled`


NO_ROWS = Rows(np.empty((0, 0)))


def table(matrix: Floats) -> Rows:
    """Rows that will be read many times."""
    padded = np.ascontiguousarray(np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % LANES))))
    return Rows(padded, unrolled(padded.shape[1] // LANES, _MOST_UNROLLED))


class Store(NamedTuple):
    vectors: Pointer
    starts: tuple[int, int, int]


def length(size: int) -> int:
    return 3 * (size + -size % LANES)


def lay_out(memory: Floats, w: Floats, theta: Floats, u: Floats) -> None:
    """Write the vectors of a batch, one row for each run."""
    for which, vector in enumerate((w, theta, u)):
        memory.reshape(len(memory), 3, -1)[:, which, : w.shape[1]] = vector


def gather(run: Run, memory: Floats) -> Floats:
    """The rows w, θ and u of one run."""
    return memory.reshape(3, -1)[[WEIGHTS, WEIGHTS if run["tied"] else TARGET, AUX], : run["size"]]


@inline
def open_store(run: Run, memory: Memory, index: int) -> Store:
    padded = memory.vectors.shape[1] // 3
    return Store(pointer(memory.vectors[index]), (0 * padded, 0 if run.tied else padded, 2 * padded))


@inline
def _width(rows: Rows) -> int:
    return LANES * len(rows.lanes) if len(rows.lanes) else rows.values.shape[1]


@inline
def _after(rows: Rows, j: int) -> int:
    return j + LANES if len(rows.lanes) else opaque(j + LANES)


@inline
def _features(rows: Rows, row: int, j: int, ahead: bool) -> Pointer:
    """With `ahead`, rows are read in order, so later ones are fetched meanwhile."""
    width, values = _width(rows), pointer(rows.values)
    if ahead:
        prefetch(values, row * width + j + _AHEAD)
    if j + LANES <= width:
        return load(values, row * width + j)
    return load_first(values, row * width + j, width - j)


@inline
def products(run: Run, at: Store, rows: Rows, row: int, ahead: bool) -> Products:
    w = theta = u = squares = zeros()
    j = 0
    while j < _width(rows):
        x = _features(rows, row, j, ahead)
        w = plus(w, times(x, load(at.vectors, j)))
        theta = plus(theta, times(x, load(at.vectors, at.starts[TARGET] + j)))
        u = plus(u, times(x, load(at.vectors, at.starts[AUX] + j)))
        squares = plus(squares, times(x, x))
        j = _after(rows, j)
    return Products(total(w), total(theta), total(u), total(squares))


@inline
def move(run: Run, at: Store, change: Change, rows: Rows, row: int, ahead: bool) -> None:
    keep, pull, shrink, gain, _ = change
    target, j = at.starts[TARGET], 0
    while j < _width(rows):
        x, w = _features(rows, row, j, ahead), load(at.vectors, j)
        store(at.vectors, target + j, plus(times(keep, load(at.vectors, target + j)), times(pull, w)))
        w = plus(times(gain, x), times(shrink, w))
        store(at.vectors, j, w)
        j = _after(rows, j)


@inline
def move_aux(run: Run, at: Store, shrink: float, gain: float, rows: Rows, row: int) -> None:
    """`u ← shrink·u + gain·x`."""
    aux, j = at.starts[AUX], 0
    while j < _width(rows):
        store(at.vectors, aux + j, plus(times(gain, _features(rows, row, j, False)), times(shrink, load(at.vectors, aux + j))))
        j = _after(rows, j)


@inline
def copy_to_target(run: Run, at: Store) -> None:
    for j in range(0, run.size, LANES):
        store(at.vectors, at.starts[TARGET] + j, load(at.vectors, j))


@inline
def read(run: Run, at: Store, which: int, j: int) -> float:
    """Entry j of w or θ."""
    return at.vectors[at.starts[which] + j]


@inline
def tidy(run: Run, at: Store) -> None:
    for j in range(at.starts[AUX] + run.size):
        at.vectors[j] = 0.0 if abs(at.vectors[j]) < TINY else at.vectors[j]
