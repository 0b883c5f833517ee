"""What becomes of a run, as each of the solvers reports it."""

from dataclasses import dataclass

from untriad._base.arrays import Floats
from untriad.analysis.linear import System


@dataclass(frozen=True, eq=False)
class Outcome:
    fate: str  # settles, diverges, or wanders: bounded, but reaching no fixed point
    point: Floats | None  # the fixed point that is reached, or else one that is not
    margin: float  # positive if it settles
    eigenvalue: complex | None
    system: System | None  # under the policies at the end; None for many features
