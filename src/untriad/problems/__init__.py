"""Finite problems, and their exact values."""

from untriad.problems.builtin import BUILT_IN, kolter
from untriad.problems.generators import random_problem
from untriad.problems.limits import LIMITS
from untriad.problems.loading import ProblemSource, load_problem
from untriad.problems.problem import Problem
from untriad.problems.toy_text import from_gymnasium

__all__ = [
    "BUILT_IN",
    "LIMITS",
    "Problem",
    "ProblemSource",
    "from_gymnasium",
    "kolter",
    "load_problem",
    "random_problem",
]
