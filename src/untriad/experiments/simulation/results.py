"""What `simulate` returns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from untriad._base.arrays import Floats
from untriad._base.errors import optional, unknown
from untriad._base.status import Status
from untriad.algorithms import Algorithm
from untriad.problems import Problem

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Run:
    seed: int
    weights: Floats = field(repr=False)
    reward_rate: float | None  # a discounted rule that subtracts it learns centred weights; value and error add it back
    value: float  # the estimated return from the start states, or the reward rate
    error: float  # ‖Xw − truth‖₂
    ridge: float
    ridge_reason: str = field(repr=False)
    status: Status
    steps: int  # fewer than were asked for, if the run blew up
    settings: dict[str, float | bool | None]  # what was in force at the end


@dataclass(frozen=True, eq=False, repr=False)
class Runs(Sequence[Run]):
    """A sequence of `Run`s, with their learning curves."""

    runs: tuple[Run, ...]
    problem: Problem
    algorithm: Algorithm
    steps: int
    true_value: float
    recorded_steps: np.ndarray
    curves: dict[str, Floats]  # for each measure, runs × recorded steps

    @property
    def errors(self) -> Floats:
        """Runs × recorded steps; infinite once a run has blown up."""
        return self.curves["error"]

    def __getitem__(self, index: Any) -> Any:
        return self.runs[index]

    def __len__(self) -> int:
        return len(self.runs)

    def __repr__(self) -> str:
        statuses = ", ".join(f"{count} {status}" for status, count in Counter(run.status for run in self).items())
        error = np.median([run.error for run in self])
        return f"<Runs of {self.algorithm.name} on {self.problem.name}: {statuses}; median error {error:.4g}>"

    def to_dict(self) -> dict[str, Any]:
        return {
            "problem": self.problem.name,
            "algorithm": self.algorithm.name,
            "steps": self.steps,
            "true_value": self.true_value,
            "runs": [vars(run) | {"weights": run.weights.tolist()} | self.final(i) for i, run in enumerate(self)],
        }

    def final(self, index: int) -> dict[str, float]:
        """The measures other than the error, at the end of one run."""
        return {name: float(curve[index, -1]) for name, curve in self.curves.items() if name != "error"}

    def to_frame(self) -> Any:
        """A pandas frame with a row for each run."""
        rows = [{name: value for name, value in vars(run).items() if name != "settings"} | run.settings for run in self]
        return optional("pandas", "pandas").DataFrame([row | self.final(index) for index, row in enumerate(rows)])

    def plot(self, ax: "Axes | None" = None, *, measure: str = "error") -> "Figure":
        """The median of a recorded measure against steps, with a band for the spread of the runs."""
        from untriad.plots.curves import learning_curves

        if measure not in self.curves:
            raise unknown("recorded measure", measure, self.curves)
        curves, label = {self.algorithm.name: self.curves[measure]}, measure.replace("_", " ")
        return learning_curves(self.recorded_steps, curves, ylabel=label, title=self.problem.name, ax=ax)
