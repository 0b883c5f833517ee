"""What `simulate` returns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from untriad.algorithms import Algorithm
from untriad.engine.state import Floats
from untriad.errors import optional
from untriad.problems import Problem

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Run:
    seed: int
    weights: Floats = field(repr=False)
    reward_rate: float | None
    value: float  # the estimated return from the start states, or the reward rate
    error: float  # ‖Xw − truth‖₂
    ridge: float
    ridge_reason: str = field(repr=False)
    status: str  # converged, unsettled or diverged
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
    errors: Floats  # runs × recorded steps; infinite once a run has blown up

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
            "runs": [vars(run) | {"weights": run.weights.tolist()} for run in self],
        }

    def to_frame(self) -> Any:
        """A pandas frame with a row for each run."""
        rows = [{name: value for name, value in vars(run).items() if name != "settings"} | run.settings for run in self]
        return optional("pandas", "pandas").DataFrame(rows)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """The median error against steps, with a band for the spread of the runs."""
        from untriad.plots.curves import learning_curves

        return learning_curves(self.recorded_steps, {self.algorithm.name: self.errors}, title=self.problem.name, ax=ax)
