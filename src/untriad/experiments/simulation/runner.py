"""`simulate`: many seeded runs, spread over threads."""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from untriad._base.errors import InputError, unknown, whole
from untriad._base.memory import require
from untriad.algorithms import Algorithm, make_algorithm
from untriad.analysis.measures import MEASURES
from untriad.experiments.simulation.experiment import Experiment
from untriad.experiments.simulation.results import Runs
from untriad.online.learner.learner import BYTES_PER_WEIGHT
from untriad.problems import load_problem

T = TypeVar("T")
Report = Callable[[int], None]  # hears how many more steps are done

MAX_RUNS = 1_000_000
MAX_NUMBERS = 2**29  # weights and recorded errors of all runs together
_BATCH_STEPS = 2**21  # short runs are batched up to this, so that Python's share of the time stays small
_RUN_BYTES = 1000
_BATCH_WEIGHTS = 2**16


def simulate(
    problem: Any,
    algorithm: Algorithm | str,
    *,
    steps: int = 1_000_000,
    seeds: int | Iterable[int] = 1,
    seed: int = 0,
    record_every: int | None = None,
    measures: str | Iterable[str] = (),
    threads: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Runs:
    """Run an algorithm on a finite problem, once for each seed.

    problem: a `Problem`, a built-in name, or the path of a problem file.
    seeds: how many runs, numbered up from `seed`; or the seeds themselves.
    record_every: steps between the errors that are recorded for learning curves; a hundredth of the run by default.
    measures: what to record beside the error, from `analysis.measures.MEASURES`.
    threads: all cores by default. The results do not depend on it.
    progress: called now and then with the steps done and the steps in all.
    """
    problem, algorithm, steps = load_problem(problem), make_algorithm(algorithm), whole("steps", steps)
    chosen = read_seeds(seeds, seed)
    every = -(-steps // 100) if record_every is None else whole("record_every", record_every)
    threads, names = count_threads(threads), read_measures(measures)
    experiment = Experiment(problem, algorithm)
    width = len(experiment.initial)
    for name in names:
        experiment.check_measure(name)
    recorded = steps // every * len(names)
    if len(chosen) * (width + recorded) > MAX_NUMBERS:
        raise InputError(
            f"The runs would return over {MAX_NUMBERS:,} numbers: use fewer seeds, or a larger record_every."
        )
    size = batch_size(steps, width)
    # Curves are held twice while they are joined, and each run is an object with its settings.
    kept = len(chosen) * (8 * width + 16 * recorded + _RUN_BYTES) + 8 * (steps // every)
    working = BYTES_PER_WEIGHT * width * min(threads * size, len(chosen))
    require(kept + working, f"Simulating {len(chosen):,} runs of {width:,} weights and {steps // every:,} records")
    stops = np.append(np.arange(0, steps, every), steps)
    batches = [chosen[start : start + size] for start in range(0, len(chosen), size)]

    def work(index: int, report: Report) -> Any:
        finished = experiment.run([algorithm] * len(batches[index]), batches[index], stops, report, names)
        return index, (experiment.listed(finished, batches[index]), finished.curves)

    experiment.compile()  # here, where Ctrl-C is heard
    jobs = (partial(work, index) for index in range(len(batches)))
    with closing(in_threads(jobs, min(threads, len(batches)), tally(progress, 0, steps * len(chosen)))) as finishing:
        results = [result for _, result in sorted(finishing)]
    runs = tuple(run for batch, _ in results for run in batch)
    curves = {name: np.vstack([each[name] for _, each in results]) for name in names}
    return Runs(runs, problem, algorithm, steps, experiment.truth.value, stops, curves)


def in_threads(jobs: Iterable[Callable[[Report], T]], threads: int, report: Report) -> Generator[T, None, None]:
    """The jobs' results as they finish. Only the caller's thread draws jobs, a few ahead, and calls `report`.

    Closing the generator ends the jobs that are running.
    """
    if threads <= 1:
        yield from (job(report) for job in jobs)
        return
    waiting, cancelled = iter(jobs), threading.Event()
    heard: list[int] = []
    running: set[Future[T]] = set()

    def hear(steps: int) -> None:
        heard.append(steps)
        if cancelled.is_set():
            raise CancelledError

    with ThreadPoolExecutor(threads) as pool:
        try:
            while running := running | {pool.submit(job, hear) for job in islice(waiting, 2 * threads - len(running))}:
                done, running = wait(running, 0.1, FIRST_COMPLETED)
                yield from (future.result() for future in done)
                report(sum(heard.pop() for _ in range(len(heard))))
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)


def tally(progress: Callable[[int, int], None] | None, done: int, total: int) -> Report:
    def report(steps: int) -> None:
        nonlocal done
        done += steps
        if progress:
            progress(done, total)

    return report


def read_measures(measures: str | Iterable[str]) -> tuple[str, ...]:
    """The names, each once, after the error."""
    names = list(measures) if isinstance(measures, Iterable) and not isinstance(measures, str) else [measures]
    for name in names:
        if not isinstance(name, str) or name not in MEASURES:
            raise unknown("measure", name, MEASURES)
    return tuple(dict.fromkeys(["error", *map(str, names)]))


def batch_size(steps: int, n_features: int) -> int:
    """Runs in a batch. It ignores the number of threads, so that even rounding does not depend on that."""
    return max(min(_BATCH_STEPS // steps, _BATCH_WEIGHTS // n_features), 1)


def count_threads(threads: int | None) -> int:
    if threads is not None:
        return whole("threads", threads, high=4096)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def read_seeds(seeds: int | Iterable[int], first: int) -> Sequence[int]:
    first = whole("seed", first, low=0)
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        return range(first, first + whole("seeds", seeds, high=MAX_RUNS))
    listed = [whole("Each seed", each, low=0) for _, each in zip(range(MAX_RUNS + 1), seeds, strict=False)]
    whole("The number of seeds", len(listed), high=MAX_RUNS)
    return listed
