"""Finite problems as Gymnasium environments. Importing this registers the built-in ones, as `untriad/NAME-v0`."""

import gymnasium

from untriad.environments.finite import FiniteEnvironment, as_environment
from untriad.problems import BUILT_IN

__all__ = ["FiniteEnvironment", "as_environment"]

for _name in BUILT_IN:
    gymnasium.register(f"untriad/{_name}-v0", "untriad.environments:FiniteEnvironment", kwargs={"problem": _name})
