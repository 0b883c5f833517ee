"""Compiling with Numba's disk cache, wherever there is a folder for it."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any


@cache
def compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    """For a loop that calls nothing outside its own file, so that the cache cannot go stale."""
    return jit_with_cache(loop, nogil=True)


def jit_with_cache(function: Callable[..., Any], **options: Any) -> Any:
    import numba  # slow to load, and many jobs never need it

    from untriad._base.disk_cache import DiskCache

    dispatcher = numba.njit(function, **options)
    with suppress(RuntimeError, OSError):  # no folder is writable, or the source has gone
        dispatcher._cache = DiskCache(function)
    return dispatcher
