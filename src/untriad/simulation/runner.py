"""`simulate`: many seeded runs, spread over threads."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from untriad.algorithms import Algorithm, make_algorithm
from untriad.errors import InputError, whole
from untriad.problems import load_problem
from untriad.simulation.experiment import Experiment
from untriad.simulation.results import Runs

MAX_RUNS = 1_000_000
MAX_NUMBERS = 2**29  # weights and recorded errors of all runs together
_BATCH_STEPS = 2**21  # short runs are batched up to this, so that Python's share of the time stays small
_BATCH_WEIGHTS = 2**16


def simulate(
    problem: Any,
    algorithm: Algorithm | str,
    *,
    steps: int = 1_000_000,
    seeds: int | Iterable[int] = 1,
    seed: int = 0,
    record_every: int | None = None,
    threads: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Runs:
    """Run an algorithm on a finite problem, once for each seed.

    problem: a `Problem`, a built-in name, or the path of a problem file.
    seeds: how many runs, numbered up from `seed`; or the seeds themselves.
    record_every: steps between the errors that are recorded for learning curves; a hundredth of the run by default.
    threads: all cores by default. The results do not depend on it.
    progress: called now and then with the steps done and the steps in all.
    """
    problem, algorithm, steps = load_problem(problem), make_algorithm(algorithm), whole("steps", steps)
    chosen = _seeds(seeds, whole("seed", seed, low=0))
    every = -(-steps // 100) if record_every is None else whole("record_every", record_every)
    threads = count_threads(threads)
    experiment = Experiment(problem, algorithm)
    if len(chosen) * (len(experiment.initial) + steps // every) > MAX_NUMBERS:
        raise InputError(
            f"The runs would return over {MAX_NUMBERS:,} numbers: use fewer seeds, or a larger record_every."
        )
    stops = np.append(np.arange(0, steps, every), steps)
    size = batch_size(steps, len(experiment.initial))
    batches = [chosen[start : start + size] for start in range(0, len(chosen), size)]
    done, total, cancelled = [0] * len(batches), steps * len(chosen), threading.Event()

    def tell() -> None:
        if progress:
            progress(sum(done), total)

    def work(index: int, alone: bool) -> Any:
        def report(more: int) -> None:
            done[index] += more
            if cancelled.is_set():
                raise CancelledError
            if alone:
                tell()

        return experiment.run([algorithm] * len(batches[index]), batches[index], stops, report)

    if min(threads, len(batches)) == 1:
        results = [work(index, alone=True) for index in range(len(batches))]
    else:
        experiment.compile()  # here, where Ctrl-C is heard
        with ThreadPoolExecutor(threads) as pool:
            try:
                futures = [pool.submit(work, index, alone=False) for index in range(len(batches))]
                for future in futures:
                    while wait([future], 0.1, FIRST_EXCEPTION).not_done:
                        tell()
                results = [future.result() for future in futures]
                tell()
            finally:
                cancelled.set()
                pool.shutdown(cancel_futures=True)
    runs = tuple(run for batch, _ in results for run in batch)
    return Runs(
        runs, problem, algorithm, steps, experiment.truth.value, stops, np.vstack([each for _, each in results])
    )


def batch_size(steps: int, n_features: int) -> int:
    """Runs in a batch. It ignores the number of threads, so that even rounding does not depend on that."""
    return max(min(_BATCH_STEPS // steps, _BATCH_WEIGHTS // n_features), 1)


def count_threads(threads: int | None) -> int:
    if threads is not None:
        return whole("threads", threads, high=4096)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _seeds(seeds: int | Iterable[int], first: int) -> Sequence[int]:
    if not isinstance(seeds, Iterable):
        return range(first, first + whole("seeds", seeds, high=MAX_RUNS))
    listed = [whole("Each seed", each, low=0) for _, each in zip(range(MAX_RUNS + 1), seeds, strict=False)]
    whole("The number of seeds", len(listed), high=MAX_RUNS)
    return listed
