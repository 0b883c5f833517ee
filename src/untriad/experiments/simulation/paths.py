"""What `expected_path` and `target_flow` return. Arrays have a row for each point, and NaN once a path has blown up."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from untriad._base.arrays import Floats
from untriad.algorithms import Algorithm
from untriad.problems import Problem

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class _Path:
    problem: Problem
    algorithm: Algorithm
    ridge: float
    weights: Floats
    target_weights: Floats
    reward_rates: Floats | None
    target_reward_rates: Floats | None
    errors: Floats  # ‖Xw − truth‖₂; infinite once the path has blown up

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._title}: error from {self.errors[0]:.4g} to {self.errors[-1]:.4g}>"

    @property
    def _title(self) -> str:
        return f"{self.algorithm.name} on {self.problem.name}"

    def _draw(self, x: np.ndarray, more: dict[str, Floats | None], ax: "Axes | None") -> "Figure":
        from untriad.plots.curves import learning_curves

        sizes = {label: np.linalg.norm(rows, axis=1) for label, rows in more.items() if rows is not None}
        return learning_curves(x, {"error ‖Xw − truth‖": self.errors} | sizes, ylabel="", title=self._title, ax=ax)


@dataclass(frozen=True, eq=False, repr=False)
class ExpectedPath(_Path):
    recorded_steps: np.ndarray
    aux_weights: Floats | None  # u, if it ever leaves 0

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """The error, and the sizes of the weights, against steps."""
        target = None if self.algorithm.target is None else self.target_weights
        return self._draw(self.recorded_steps, {"‖w‖": self.weights, "‖θ‖": target, "‖u‖": self.aux_weights}, ax)


@dataclass(frozen=True, eq=False, repr=False)
class TargetFlow(_Path):
    """`weights` are w*(θ), the regression that the main weights track."""

    times: Floats  # steps × target rate
    reflections: Floats  # ζ; under average reward, its last column acts on the target's reward rate

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """The error, and the sizes of the target and of the reflection term, against time."""
        from matplotlib.ticker import ScalarFormatter

        figure = self._draw(self.times, {"‖θ‖": self.target_weights, "reflection ‖ζ‖": self.reflections}, ax)
        ax = ax or figure.axes[0]
        ax.set_xlabel("time (steps × target rate)")
        ax.xaxis.set_major_formatter(ScalarFormatter())
        return figure
