"""Fixed points and stability, worked out instead of simulated. Problems and logs take the same path."""

from untriad.analysis.linear import Rates, System
from untriad.analysis.moments import Moments
from untriad.analysis.transitions import WeightedTransitions, from_problem
from untriad.analysis.verdicts import FixedPoint, Stability, fixed_point, stability

__all__ = [
    "FixedPoint",
    "Moments",
    "Rates",
    "Stability",
    "System",
    "WeightedTransitions",
    "fixed_point",
    "from_problem",
    "stability",
]
