"""How a run or a fit ended."""

from enum import StrEnum


class Status(StrEnum):
    """Each member equals its string, and prints as it."""

    CONVERGED = "converged"
    UNSETTLED = "unsettled"
    DIVERGED = "diverged"

    __repr__ = str.__repr__
