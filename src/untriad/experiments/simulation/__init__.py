"""Running an algorithm on a finite problem."""

from untriad.experiments.simulation.results import Run, Runs
from untriad.experiments.simulation.runner import simulate

__all__ = ["Run", "Runs", "simulate"]
