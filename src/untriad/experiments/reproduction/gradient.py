"""Gradient Q-learning beside Q-learning on Baird's counterexample, while the behavior follows the target weights."""

import itertools
from collections.abc import Callable

from untriad.algorithms import GradientQLearning, Polyak, QLearning
from untriad.experiments.reproduction.baird import RUNS, STEP_SIZE, STEPS
from untriad.experiments.reproduction.cells import Cell, caption, draw_errors, tables
from untriad.experiments.reproduction.result import Reproduction, titled
from untriad.experiments.simulation import simulate
from untriad.plots.canvas import new_figure

SHARES = (0.1, 0.9)
RIDGE = 0.01
TARGET = Polyak(0.001, inner_radius=None, outer_radius=None)
_LEARNERS = (
    ("Q-learning, no target", QLearning, None),
    ("Q-learning", QLearning, TARGET),
    ("gradient Q-learning", GradientQLearning, TARGET),
)


def changing_behavior(progress: Callable[[float], None]) -> Reproduction:
    settings = list(itertools.product(SHARES, _LEARNERS))
    cells = []
    for share, (name, kind, target) in settings:
        algorithm = kind(step_size=STEP_SIZE, ridge=RIDGE, target=target, softmax_share=share)
        setting = {"softmax_share": share, "algorithm": kind.name, "target": "polyak" if target else "none"}
        cells.append(Cell(name, setting, simulate("baird-control", algorithm, steps=STEPS, seeds=RUNS)))
        progress(len(cells) / len(settings))

    figure = new_figure(11, 4.6)
    for share, ax in zip(SHARES, figure.subplots(1, len(SHARES)), strict=True):
        panel = [cell for cell in cells if cell.setting["softmax_share"] == share]
        draw_errors(panel, f"{share:.0%} of actions follow the target's softmax", ax, (1e-6, 1e6))
    title = "Gradient Q-learning under changing behavior, on Baird's counterexample"
    note = f"{caption(RUNS)} Step size {STEP_SIZE:g}, ridge {RIDGE:g}, target rate {TARGET.rate}."
    return Reproduction(title, titled(figure, title, note), *tables(cells))
