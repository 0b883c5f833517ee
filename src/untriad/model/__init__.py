"""A learned action-value function with its features and labels, and the file that holds it."""

from untriad.model.model import Model, load_model

__all__ = ["Model", "load_model"]
