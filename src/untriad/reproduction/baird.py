"""Baird's counterexample with and without a target network: the three experiments of the paper.

The published plots penalise η‖w‖, while the paper's equations penalise η‖w‖²/2. The outcomes differ, so both are drawn.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from matplotlib.figure import Figure

from untriad.algorithms import TD, Algorithm, Polyak, QLearning
from untriad.plots.canvas import new_figure
from untriad.plots.curves import learning_curves, median_and_band
from untriad.reproduction.result import Reproduction, Rows
from untriad.simulation import Runs, simulate

RUNS = 30
STEPS = 500_000
STEP_SIZE = 0.01
RIDGES = (0.0, 0.01, 0.1)

# Runs with a target end anywhere from 1e-22 to 1e22, and the differences that matter lie within a few decades.
_TARGET_VIEW = (1e-6, 1e6)


@dataclass(frozen=True)
class _Experiment:
    name: str
    title: str
    problem: str
    algorithm: Algorithm
    target_rate: float


_EXPERIMENTS = (
    _Experiment("prediction", "TD", "baird-prediction", TD(), 0.01),
    _Experiment("control", "Q-learning, fixed behavior", "baird-control", QLearning(), 0.001),
    _Experiment(
        "control-softmax", "Q-learning, changing behavior", "baird-control", QLearning(softmax_share=0.1), 0.001
    ),
)


@dataclass(frozen=True)
class _Cell:
    experiment: _Experiment
    target: bool
    ridge: float
    runs: Runs

    @property
    def setting(self) -> dict[str, Any]:
        return {"experiment": self.experiment.name, "target": "polyak" if self.target else "none", "ridge": self.ridge}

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
        return f"η = {self.ridge:g}: {status}{ending}"


def as_published(progress: Callable[[float], None]) -> Reproduction:
    return _reproduce("Baird's counterexample as published (norm penalty)", "norm", progress)


def by_the_equations(progress: Callable[[float], None]) -> Reproduction:
    return _reproduce("Baird's counterexample by the paper's equations (ridge penalty)", "ridge", progress)


def _reproduce(title: str, penalty: Literal["ridge", "norm"], progress: Callable[[float], None]) -> Reproduction:
    settings = list(itertools.product(_EXPERIMENTS, (False, True), RIDGES))
    cells = []
    for experiment, target, ridge in settings:
        network = Polyak(experiment.target_rate, inner_radius=None, outer_radius=None) if target else None
        algorithm = replace(experiment.algorithm, step_size=STEP_SIZE, ridge=ridge, penalty=penalty, target=network)
        cells.append(_Cell(experiment, target, ridge, simulate(experiment.problem, algorithm, steps=STEPS, seeds=RUNS)))
        progress(len(cells) / len(settings))
    summary = [cell.setting | cell.outcome for cell in cells]
    return Reproduction(title, _draw(title, cells), summary, [point for cell in cells for point in cell.curve])


def _draw(title: str, cells: list[_Cell]) -> Figure:
    figure = new_figure(13, 7.5)
    axes = figure.subplots(2, len(_EXPERIMENTS), sharex=True)
    for (experiment, target), group in itertools.groupby(cells, lambda cell: (cell.experiment, cell.target)):
        panel = list(group)
        ax = axes[int(target), _EXPERIMENTS.index(experiment)]
        learning_curves(
            panel[0].runs.recorded_steps,
            {cell.label: cell.runs.errors for cell in panel},
            ylabel="error ‖Xw − truth‖",
            title=f"{experiment.title}\n{'with' if target else 'without'} a target network",
            view=_TARGET_VIEW if target else (0, math.inf),
            ax=ax,
        )
        if not target:
            ax.set_xlabel("")
    figure.suptitle(title, fontweight="bold")
    figure.supxlabel(
        f"Median of {RUNS} runs, with the 10th to 90th percentile shaded; step size {STEP_SIZE:g}. "
        "Legends give the penalty's weight η, the outcome and the final error.",
        fontsize="small",
    )
    return figure
