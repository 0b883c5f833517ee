"""Compiling a loop that calls nothing outside its own file, so that Numba's disk cache cannot go stale."""

from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    import numba  # slow to load, and many jobs never need it

    try:
        return numba.njit(loop, cache=True, nogil=True)
    except RuntimeError:  # no folder is writable
        return numba.njit(loop, nogil=True)
