"""Baird's counterexample with and without a target network: the three experiments of the paper.

The published plots penalise η‖w‖, while the paper's equations penalise η‖w‖²/2. The outcomes differ, so both are drawn.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from matplotlib.figure import Figure

from untriad.algorithms import TD, Algorithm, Polyak, QLearning
from untriad.experiments.reproduction.cells import Cell, caption, draw_errors, tables
from untriad.experiments.reproduction.result import Reproduction, titled
from untriad.experiments.simulation import simulate
from untriad.plots.canvas import new_figure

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
        setting = {"experiment": experiment.name, "target": "polyak" if target else "none", "ridge": ridge}
        runs = simulate(experiment.problem, algorithm, steps=STEPS, seeds=RUNS)
        cells.append(Cell(f"η = {ridge:g}", setting, runs))
        progress(len(cells) / len(settings))
    return Reproduction(title, _draw(title, cells), *tables(cells))


def _draw(title: str, cells: list[Cell]) -> Figure:
    figure = new_figure(13, 7.5)
    axes = figure.subplots(2, len(_EXPERIMENTS), sharex=True)
    for index, ((column, experiment), target) in enumerate(itertools.product(enumerate(_EXPERIMENTS), (False, True))):
        ax = axes[int(target), column]
        draw_errors(
            cells[index * len(RIDGES) : (index + 1) * len(RIDGES)],
            f"{experiment.title}\n{'with' if target else 'without'} a target network",
            ax,
            _TARGET_VIEW if target else (0, math.inf),
        )
        if not target:
            ax.set_xlabel("")
    note = f"Step size {STEP_SIZE:g}. Legends give the penalty's weight η, the outcome and the final error."
    return titled(figure, title, f"{caption(RUNS)} {note}")
