"""Fixed points and stability, worked out instead of simulated."""

from untriad.analysis.linear import Moments, Rates, System
from untriad.analysis.verdicts import FixedPoint, Stability, stability
from untriad.solvers.transitions import WeightedTransitions, from_problem

__all__ = [
    "FixedPoint",
    "Moments",
    "Rates",
    "Stability",
    "System",
    "WeightedTransitions",
    "from_problem",
    "stability",
]
