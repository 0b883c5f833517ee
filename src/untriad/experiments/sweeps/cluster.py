"""Running chunks on Dask. Workers send their rows back, so they need no folder in common with the caller."""

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

from untriad._base.errors import InputError, optional
from untriad.experiments.simulation.experiment import Experiment
from untriad.experiments.simulation.runner import Report
from untriad.experiments.sweeps.plan import Chunk, Columns, run_chunk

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
    done: SimpleQueue[Any] = SimpleQueue()
    current = shared = None
    try:
        while True:
            ahead = max(_FEWEST_AHEAD, 3 * sum(client.nthreads().values()))
            for experiment, chunk in islice(chunks, max(ahead - len(running), 0)):
                if experiment is not current:
                    # A task, unlike scattered data, is made again if its worker dies.
                    shared = client.submit(Experiment, experiment.problem, experiment.algorithm, pure=False)
                    current = experiment
                future = client.submit(run_chunk, shared, chunk, pure=False)
                future.add_done_callback(done.put)
                running[future] = chunk.steps
            if not running:
                return
            with suppress(Empty):
                future = done.get(timeout=1)
                yield future.result()
                report(running.pop(future))
                future.release()
    except distributed.KilledWorker:
        raise InputError(f"Several workers died on the same runs, perhaps for lack of memory. {_RESUME}") from None
    except ImportError as error:
        raise InputError(f"A Dask worker cannot load the sweep ({error}). Install the same code there.") from None
    except (OSError, distributed.CancelledError) as error:
        raise InputError(f"The connection to the Dask scheduler was lost ({error}). {_RESUME}") from None
    finally:
        for future in running:
            future.release()
