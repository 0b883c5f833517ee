"""Figures from runs: Baird's counterexample with and without a target network, and average reward.

The published plots penalise η‖w‖, while the paper's equations penalise η‖w‖²/2. The outcomes differ, so both are drawn.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from matplotlib.figure import Figure

from untriad.algorithms import (
    TD,
    Algorithm,
    DifferentialQEvaluation,
    DifferentialQLearning,
    GradientQLearning,
    Periodic,
    Polyak,
    QLearning,
)
from untriad.experiments.reproduction.result import Cell, Reproduction, caption, draw_errors, tables, titled
from untriad.experiments.simulation.runner import simulate
from untriad.plots.canvas import new_figure
from untriad.plots.curves import learning_curves, median_and_band
from untriad.problems import load_problem

RUNS = 30
STEPS = 500_000
STEP_SIZE = 0.01
RIDGES = (0.0, 0.01, 0.1)

# Runs with a target end anywhere from 1e-22 to 1e22, and the differences that matter lie within a few decades.
_TARGET_VIEW = (1e-6, 1e6)
_SHARES = (0.1, 0.9)
_RIDGE = 0.01
_TARGET = Polyak(0.001, inner_radius=None, outer_radius=None)
_LEARNERS = (
    ("Q-learning, no target", QLearning, None),
    ("Q-learning", QLearning, _TARGET),
    ("gradient Q-learning", GradientQLearning, _TARGET),
)
_TARGETS = {"none": None, "periodic": Periodic(1000), "polyak": Polyak(0.001, inner_radius=None, outer_radius=None)}
_NAMES = {"none": "no target", "periodic": "periodic target", "polyak": "Polyak target"}
_LENGTHS = [10_000 * 2**doublings for doublings in range(8)]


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


def changing_behavior(progress: Callable[[float], None]) -> Reproduction:
    settings = list(itertools.product(_SHARES, _LEARNERS))
    cells = []
    for share, (name, kind, target) in settings:
        algorithm = kind(step_size=STEP_SIZE, ridge=_RIDGE, target=target, softmax_share=share)
        setting = {"softmax_share": share, "algorithm": kind.name, "target": "polyak" if target else "none"}
        cells.append(Cell(name, setting, simulate("baird-control", algorithm, steps=STEPS, seeds=RUNS)))
        progress(len(cells) / len(settings))

    figure = new_figure(11, 4.6)
    for share, ax in zip(_SHARES, figure.subplots(1, len(_SHARES)), strict=True):
        panel = [cell for cell in cells if cell.setting["softmax_share"] == share]
        draw_errors(panel, f"{share:.0%} of actions follow the target's softmax", ax, _TARGET_VIEW)
    title = "Gradient Q-learning under changing behavior, on Baird's counterexample"
    note = f"{caption(RUNS)} Step size {STEP_SIZE:g}, ridge {_RIDGE:g}, target rate {_TARGET.rate}."
    return Reproduction(title, titled(figure, title, note), *tables(cells))


def divergence(progress: Callable[[float], None]) -> Reproduction:
    cells = []
    for name, target in _TARGETS.items():
        algorithm = DifferentialQEvaluation(step_size=STEP_SIZE, ridge=0.0, target=target)
        runs = simulate("differential-divergence", algorithm, steps=200_000, seeds=RUNS)
        cells.append(Cell(_NAMES[name], {"target": name}, runs))
        progress(len(cells) / len(_TARGETS))
    figure = new_figure(8, 4.8)
    draw_errors(cells, "Differential Q-evaluation on two states", figure.subplots(), (1e-9, 1e9))
    title = "Average reward needs a slow target"
    note = f"{caption(RUNS)}\nStep size {STEP_SIZE:g}, no ridge; a copy every 1,000 steps, or a target rate of 0.001."
    return Reproduction(title, titled(figure, title, note), *tables(cells))


def access_control(progress: Callable[[float], None]) -> Reproduction:
    problem = load_problem("access-control")
    learners = {
        "control, uniform behavior": DifferentialQLearning(ridge=0.0),
        "control, ε-greedy behavior": DifferentialQLearning(ridge=0.0, epsilon=0.1),
        "evaluating 'always accept'": DifferentialQEvaluation(ridge=0.0),
    }
    rates, summary, curves = {}, [], []
    for name, algorithm in learners.items():
        # Runs record only their errors. A longer run repeats a shorter one, so these ends lie on one curve.
        ends = [simulate(problem, algorithm, steps=steps, seeds=RUNS) for steps in _LENGTHS]
        rates[name] = np.array([[run.reward_rate for run in runs] for runs in ends]).T
        band = median_and_band(rates[name]).T.tolist()
        summary.append({"experiment": name, "median_rate": band[-1][1], "true_rate": ends[-1].true_value})
        curves += [
            {"experiment": name, "step": step, "median_rate": median, "percentile_10": low, "percentile_90": high}
            for step, (low, median, high) in zip(_LENGTHS, band, strict=True)
        ]
        progress(len(summary) / len(learners))

    figure = new_figure(8, 4.8)
    ax = figure.subplots()
    learning_curves(_LENGTHS, rates, ylabel="estimated reward rate", ax=ax)
    ax.set_xscale("log")
    for rate in {row["true_rate"] for row in summary}:
        ax.axhline(rate, color="grey", linewidth=0.8)
        ax.text(1.01, rate, f"true: {rate:.4f}", transform=ax.get_yaxis_transform(), va="center", fontsize="small")
    title = "Average reward on the access-control queue"
    note = f"{caption(RUNS)}\nTabular, no ridge, automatic step sizes; ε is 0.1."
    return Reproduction(title, titled(figure, title, note), summary, curves)
