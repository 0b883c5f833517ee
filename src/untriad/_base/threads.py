"""Spreading jobs that release the GIL over the machine's cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(job: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """A few short jobs, in order."""
    with ThreadPoolExecutor(count_cores()) as pool:
        return list(pool.map(job, items))
