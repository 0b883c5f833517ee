"""Running an algorithm on a finite problem."""

from untriad.simulation.results import Run, Runs
from untriad.simulation.runner import simulate

__all__ = ["Run", "Runs", "simulate"]
