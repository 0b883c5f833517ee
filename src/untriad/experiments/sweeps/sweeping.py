"""`sweep`: check everything, run the chunks that are missing, and join them."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from untriad._base.errors import InputError
from untriad.experiments.simulation.experiment import Experiment
from untriad.experiments.simulation.runner import count_threads, in_threads, tally
from untriad.experiments.sweeps.cluster import connected, on_cluster
from untriad.experiments.sweeps.folder import open_folder
from untriad.experiments.sweeps.plan import Chunk, Plan, run_chunk
from untriad.experiments.sweeps.result import Sweep
from untriad.experiments.sweeps.spec import read_spec


def sweep(
    spec: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str],
    *,
    scheduler: str | None = None,
    client: Any = None,
    threads: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Sweep:
    """Run every setting and seed of `spec` into the folder `out`. The same call resumes a sweep that was cut short.

    spec: the path of a TOML file, or a mapping with its keys, whose grids may also list `Algorithm` classes.
    scheduler, client: the address of a Dask scheduler, or a `distributed.Client`, to run there.
    threads: otherwise, how many to use here; all cores by default. The results depend on none of the three.
    progress: called now and then with the steps done and the steps in all.
    """
    places = {"scheduler": scheduler, "client": client, "threads": threads}
    if len(given := [name for name, value in places.items() if value is not None]) > 1:
        raise InputError(f"Give {given[0]} or {given[1]}, not both: each says where the sweep runs.")
    threads, plan, path = count_threads(threads), Plan(read_spec(spec)), Path(os.path.expanduser(out))
    with connected(scheduler, client) as cluster, open_folder(path, plan) as folder:
        finished = folder.finished()
        kept = [(count, count * steps) for first, count, steps in plan.spans() if first in finished]
        report = tally(progress, sum(steps for _, steps in kept), plan.steps)
        report(0)
        chunks = plan.chunks(finished)
        finishing = (
            in_threads(_jobs(chunks), threads, report) if cluster is None else on_cluster(cluster, chunks, report)
        )
        with closing(finishing):
            for runs, curves in finishing:
                folder.add(runs, curves)
        folder.finish()
    return Sweep(path, plan.runs, sum(count for count, _ in kept))


def _jobs(chunks: Iterator[tuple[Experiment, Chunk]]) -> Iterator[Any]:
    compiled = None
    for experiment, chunk in chunks:
        if experiment is not compiled:
            experiment.compile()  # in the caller's thread, where Ctrl-C is heard
            compiled = experiment
        yield partial(run_chunk, experiment, chunk)
