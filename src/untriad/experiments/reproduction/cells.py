"""The runs of one setting, as a curve in a panel and as rows in the tables."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes

from untriad.experiments.reproduction.result import Rows
from untriad.experiments.simulation import Runs
from untriad.plots.curves import learning_curves, median_and_band


@dataclass(frozen=True)
class Cell:
    name: str  # in the legend
    setting: dict[str, Any]  # in the tables
    runs: Runs

    @property
    def outcome(self) -> dict[str, Any]:
        """The median final error, the commonest status, and how many runs have it."""
        status, count = Counter(run.status for run in self.runs).most_common(1)[0]
        error = float(median_and_band(self.runs.errors)[1, -1])
        return {"median_error": error, "status": status, "agreeing_runs": count}

    @property
    def curve(self) -> Rows:
        points = zip(self.runs.recorded_steps, median_and_band(self.runs.errors).T.tolist(), strict=True)
        return [
            {**self.setting, "step": int(step), "median_error": median, "percentile_10": low, "percentile_90": high}
            for step, (low, median, high) in points
        ]

    @property
    def label(self) -> str:
        error, status = self.outcome["median_error"], self.outcome["status"]
        ending = "" if math.isinf(error) else ", < 1e-9" if error < 1e-9 else f", {error:.3g}"
        return f"{self.name}: {status}{ending}"


def tables(cells: Sequence[Cell]) -> tuple[Rows, Rows]:
    """The summary and the curves."""
    return [cell.setting | cell.outcome for cell in cells], [point for cell in cells for point in cell.curve]


def draw_errors(cells: Sequence[Cell], title: str, ax: Axes, view: tuple[float, float]) -> None:
    curves = {cell.label: cell.runs.errors for cell in cells}
    learning_curves(cells[0].runs.recorded_steps, curves, ylabel="error ‖Xw − truth‖", title=title, view=view, ax=ax)


def caption(runs: int) -> str:
    return f"Median of {runs} runs, with the 10th to 90th percentile shaded."
