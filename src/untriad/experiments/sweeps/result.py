"""What `sweep` returns: a view of its folder."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scipy.special import stdtrit

from untriad._base.errors import optional
from untriad._base.status import Status
from untriad.experiments.sweeps.folder import CURVES, FIGURES, RESULTS, parquet, reading

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CURVES = 200  # runs of a setting that its band is drawn from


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
