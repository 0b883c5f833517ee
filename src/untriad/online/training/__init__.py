"""Learning while acting in a Gymnasium environment."""

from untriad.online.training.trained import Curve, TrainedModel
from untriad.online.training.training import train

__all__ = ["Curve", "TrainedModel", "train"]
