"""A better policy, from a log of decisions."""

from untriad.learning.learning import learn
from untriad.learning.models import LearnedModel

__all__ = ["LearnedModel", "learn"]
