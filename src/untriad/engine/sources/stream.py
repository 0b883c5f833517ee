"""The source that reads transitions from arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from untriad._base.arrays import Floats
from untriad.engine.cpu.binding import inline
from untriad.engine.cpu.lanes import pointer
from untriad.engine.state import Run, Step


class Stream(NamedTuple):
    """An optional array that was not given is empty."""

    rewards: Floats
    rho: Floats
    terminated: NDArray[np.uint8]
    truncated: NDArray[np.uint8]
    mask: NDArray[np.uint8]  # for each next row, whether it may be chosen
    n_next: int  # next rows for each transition
    first_step: int  # the run's count of steps at row 0
    next_rows: tuple[int, ...]  # see `unrolled`


NO_FLOATS, NO_FLAGS = np.empty(0), np.empty(0, np.uint8)


def next_rows_of(control: bool) -> tuple[int, ...]:
    """Evaluation has one next row. In control their number may change from one update to the next."""
    return () if control else (0,)


def empty_stream(control: bool) -> Stream:
    return Stream(NO_FLOATS, NO_FLOATS, NO_FLAGS, NO_FLAGS, NO_FLAGS, 1, 0, next_rows_of(control))


@inline
def count_next(stream: Stream) -> int:
    return len(stream.next_rows) if len(stream.next_rows) else stream.n_next


@inline
def begin(run: Run, stream: Stream) -> None:
    pass


@inline
def draw(run: Run, stream: Stream, action: int) -> Step:
    row = run.steps - stream.first_step
    terminated = len(stream.terminated) > 0 and pointer(stream.terminated)[row] != 0
    masked = False
    if len(stream.mask) > 0:
        for next_row in range(row * stream.n_next, (row + 1) * stream.n_next):
            masked |= allowed(stream, next_row)
        terminated |= not masked  # a state that allows no action is terminal
    ends = terminated or (len(stream.truncated) > 0 and pointer(stream.truncated)[row] != 0)
    rho = pointer(stream.rho)[row] if len(stream.rho) > 0 else 1.0
    discount = 0.0 if terminated else run.discount
    return Step(row, row * stream.n_next, pointer(stream.rewards)[row], discount, rho, ends, masked)


@inline
def allowed(stream: Stream, row: int) -> bool:
    return pointer(stream.mask)[row] != 0
