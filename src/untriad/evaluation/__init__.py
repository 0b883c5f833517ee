"""The value of a policy, from a log of other decisions."""

from untriad.evaluation.evaluating import evaluate
from untriad.fitting.result import Estimate

__all__ = ["Estimate", "evaluate"]
