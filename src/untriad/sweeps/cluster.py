"""Running chunks on Dask. Workers send their rows back, so they need no folder in common with the caller."""

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import islice
from typing import Any

from untriad.errors import InputError, optional
from untriad.simulation.experiment import Experiment
from untriad.simulation.runner import Report
from untriad.sweeps.plan import Chunk, Columns, run_chunk

_FEWEST_AHEAD = 64  # chunks that are submitted at a time, so that a cluster that adapts sees work waiting
_RESUME = "Finished runs are kept, and the same command resumes."


def connected(scheduler: str | None, client: Any) -> AbstractContextManager[Any]:
    """A client for the address, closed afterwards; or the caller's own, left open."""
    if scheduler is None:
        return nullcontext(client)
    distributed = optional("distributed", "dask")
    try:
        return distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from None


def on_cluster(
    client: Any, chunks: Iterator[tuple[Experiment, Chunk]], report: Report
) -> Generator[tuple[Columns, Columns], None, None]:
    distributed = optional("distributed", "dask")
    running: dict[Any, int] = {}
    current = shared = None
    try:
        while True:
            ahead = max(_FEWEST_AHEAD, 3 * sum(client.nthreads().values()))
            for experiment, chunk in islice(chunks, max(ahead - len(running), 0)):
                if experiment is not current:
                    # A task, unlike scattered data, is made again if its worker dies.
                    shared = client.submit(Experiment, experiment.problem, experiment.algorithm, pure=False)
                    current = experiment
                running[client.submit(run_chunk, shared, chunk, pure=False)] = chunk.steps
            if not running:
                return
            with suppress(TimeoutError):
                distributed.wait(list(running), timeout=1, return_when="FIRST_COMPLETED")
            for future in [each for each in running if each.done()]:
                yield future.result()
                report(running.pop(future))
    except distributed.KilledWorker:
        raise InputError(f"Several workers died on the same runs, perhaps for lack of memory. {_RESUME}") from None
    except (OSError, distributed.CancelledError) as error:
        raise InputError(f"The connection to the Dask scheduler was lost ({error}). {_RESUME}") from None
    finally:
        for future in running:
            future.release()
