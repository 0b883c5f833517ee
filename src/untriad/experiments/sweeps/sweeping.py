"""`sweep` runs the chunks that are missing, on threads or on Dask, and returns a view of its folder."""

import math
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from scipy.special import stdtrit

from untriad._base.errors import InputError, optional
from untriad._base.status import Status
from untriad.experiments.simulation.preparation import Experiment
from untriad.experiments.simulation.runner import Report, count_threads, in_threads, tally
from untriad.experiments.sweeps.folder import CURVES, FIGURES, RESULTS, open_folder, parquet, reading
from untriad.experiments.sweeps.grids import read_spec
from untriad.experiments.sweeps.plan import Chunk, Columns, Plan, run_chunk

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CURVES = 200  # runs of a setting that its band is drawn from
_FEWEST_AHEAD = 64  # chunks that are submitted at a time, so that a cluster that adapts sees work waiting
_RESUME = "Finished runs are kept, and the same command resumes."


@dataclass(frozen=True)
class Sweep:
    folder: Path
    runs: int
    resumed: int  # runs that were in the folder already

    @property
    def path(self) -> Path:
        """The Parquet file with a row for each run."""
        return self.folder / RESULTS

    def to_frame(self) -> Any:
        """A pandas frame with a row for each run."""
        optional("pandas", "pandas")
        with reading(self.folder) as connection:
            return connection.sql(f"FROM {parquet(self.folder, RESULTS)}").df()

    @cached_property
    def settings(self) -> list[dict[str, Any]]:
        """Each setting, with the mean final error of its runs that did not diverge and a 95% interval for that."""
        with reading(self.folder) as connection:
            found = connection.sql(
                f"""SELECT problem, steps, algorithm, setting, step_size, ridge, min(run) AS first_run,
                count(*) AS runs, count(*) - count(kept) AS diverged,
                count_if(status = '{Status.UNSETTLED}') AS unsettled, favg(kept) AS error, stddev_samp(kept) AS spread
                FROM (
                    SELECT *, CASE WHEN status <> '{Status.DIVERGED}' AND error < 1e140 THEN error END AS kept
                    FROM {parquet(self.folder, RESULTS)}
                ) GROUP BY ALL ORDER BY first_run"""
            )
            rows = [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]
        for row in rows:
            spread, count, row["interval"] = row.pop("spread"), row["runs"] - row["diverged"], None
            if count > 1:
                half = float(stdtrit(count - 1, 0.975)) * spread / math.sqrt(count)
                row["interval"] = [max(row["error"] - half, 0.0), row["error"] + half]
        return rows

    @cached_property
    def best(self) -> list[dict[str, Any]]:
        """Each algorithm's best setting on each problem: the one that diverges least, and then has the least error."""
        return [row for rows in self._panels.values() for row in _best(rows, "algorithm")]

    @cached_property
    def _panels(self) -> dict[str, list[dict[str, Any]]]:
        panels: dict[str, list[dict[str, Any]]] = {}
        for row in self.settings:
            panels.setdefault(f"{row['problem']}, {row['steps']:,} steps", []).append(row)
        return panels

    def to_dict(self) -> dict[str, Any]:
        troubles = Status.DIVERGED.value, Status.UNSETTLED.value
        counts = {status: sum(row[status] for row in self.settings) for status in troubles}
        return {"results": str(self.path), "runs": self.runs, "resumed": self.resumed, **counts, "best": self.best}

    def plot_curves(self) -> "Figure":
        """The error against steps, at each algorithm's best setting."""
        from untriad.plots import sweeps

        panels = {}
        with reading(self.folder) as connection:
            for title, rows in sweeps.shown(self._panels).items():
                curves = {}
                for row in _best(rows, "algorithm"):
                    first, count = row["first_run"], min(row["runs"], _MOST_CURVES)
                    points = connection.sql(
                        f"""SELECT step, error FROM {parquet(self.folder, f"{CURVES}/[0-9]*.parquet")}
                        WHERE run >= {first} AND run < {first + count} ORDER BY run, step"""
                    ).fetchnumpy()
                    curves[row["algorithm"]] = points["error"].reshape(count, -1)
                panels[title] = points["step"].reshape(count, -1)[0], curves
        return sweeps.curves(panels, len(self._panels))

    def plot_sensitivity(self) -> "Figure":
        """The final error against the step size, at the best of the other options."""
        from untriad.plots import sweeps

        return sweeps.sensitivity(
            {title: _best(rows, "algorithm", "step_size") for title, rows in self._panels.items()}
        )

    def plot_divergence(self) -> "Figure":
        """The share of runs that diverged, by algorithm, ridge and step size."""
        from untriad.plots import sweeps

        return sweeps.divergence(self._panels)

    def save_figures(self) -> list[Path]:
        """Draw all three into the folder."""
        from untriad.plots.canvas import save

        paths = [self.folder / name for name in FIGURES]
        for path, plot in zip(paths, (self.plot_curves, self.plot_sensitivity, self.plot_divergence), strict=True):
            save(plot(), path)
        return paths


def _best(rows: list[dict[str, Any]], *keys: str) -> list[dict[str, Any]]:
    """The best row for each value of `keys`, from the best down."""
    best: dict[tuple[Any, ...], dict[str, Any]] = {}
    for row in sorted(rows, key=lambda row: (row["diverged"] / row["runs"], row["error"] or 0.0)):
        best.setdefault(tuple(row[key] for key in keys), row)
    return list(best.values())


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
    with _connected(scheduler, client) as cluster, open_folder(path, plan) as folder:
        finished = folder.finished()
        kept = [(count, count * steps) for first, count, steps in plan.spans() if first in finished]
        report = tally(progress, sum(steps for _, steps in kept), plan.steps)
        report(0)
        chunks = plan.chunks(finished)
        finishing = (
            in_threads(_jobs(chunks), threads, report) if cluster is None else _on_cluster(cluster, chunks, report)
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


def _connected(scheduler: str | None, client: Any) -> AbstractContextManager[Any]:
    """A client for the address, closed afterwards; or the caller's own, left open."""
    if scheduler is None:
        return nullcontext(client)
    distributed = optional("distributed", "dask")
    try:
        return distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from None


def _on_cluster(
    client: Any, chunks: Iterator[tuple[Experiment, Chunk]], report: Report
) -> Generator[tuple[Columns, Columns], None, None]:
    """Workers send their rows back, so they need no folder in common with the caller."""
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
