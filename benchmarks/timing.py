"""Timing side by side. Import this before NumPy: it keeps BLAS to one thread."""

import os
import time
from contextlib import contextmanager

for _name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(_name, "1")


def fastest(*jobs, rounds=7, clock=time.perf_counter):
    """The best time of each job. They take turns, so that a busy spell of the machine hits them all."""
    best = [float("inf")] * len(jobs)
    for _ in range(rounds + 1):
        for index, job in enumerate(jobs):
            start = clock()
            job()
            best[index] = min(best[index], clock() - start)
    return best


@contextmanager
def one_core():
    """Threads that start inside this block stay on that core for good."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def report(case, ours, theirs, peer, unit="ns a step"):
    print(f"| {case} | {ours:,.1f} | {theirs:,.1f} | {unit} | {peer} | {theirs / ours:,.1f}x |", flush=True)
