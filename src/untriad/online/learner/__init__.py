"""Learning from the user's own features, one transition or many at a time."""

from untriad.online.learner.learner import Learner

__all__ = ["Learner"]
