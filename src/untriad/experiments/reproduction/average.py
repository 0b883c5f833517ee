"""Average reward: where the differential algorithms need a slow target, and what they learn on a queue."""

from collections.abc import Callable

import numpy as np

from untriad.algorithms import DifferentialQEvaluation, DifferentialQLearning, Periodic, Polyak
from untriad.experiments.reproduction.result import Cell, Reproduction, caption, draw_errors, tables, titled
from untriad.experiments.simulation import simulate
from untriad.plots.canvas import new_figure
from untriad.plots.curves import learning_curves, median_and_band
from untriad.problems import load_problem

RUNS = 30
STEP_SIZE = 0.01
_TARGETS = {"none": None, "periodic": Periodic(1000), "polyak": Polyak(0.001, inner_radius=None, outer_radius=None)}
_NAMES = {"none": "no target", "periodic": "periodic target", "polyak": "Polyak target"}
_LENGTHS = [10_000 * 2**doublings for doublings in range(8)]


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
