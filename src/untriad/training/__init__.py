"""Learning while acting in a Gymnasium environment."""

from untriad.training.result import Curve, TrainedModel
from untriad.training.training import train

__all__ = ["Curve", "TrainedModel", "train"]
