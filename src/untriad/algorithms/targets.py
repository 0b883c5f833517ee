"""Target networks: the slow copy θ of the weights w that an algorithm bootstraps from."""

from dataclasses import dataclass

from untriad._base.errors import InputError, number, whole
from untriad.algorithms.schedules import AUTO, Auto, Schedule, check_schedule

Radius = float | Auto | None


@dataclass(frozen=True)
class Polyak:
    """`θ ← Γ₁(θ + rate·(Γ₂(w) − θ))`, where Γ₁ and Γ₂ project on the outer and inner ball.

    A radius of None leaves that projection out.
    """

    rate: Schedule = AUTO
    inner_radius: Radius = AUTO
    outer_radius: Radius = AUTO

    def __post_init__(self) -> None:
        check_schedule("The target rate", self.rate, high=1)
        radii = {"inner_radius": self.inner_radius, "outer_radius": self.outer_radius}
        given = [number(name, radius, above=True) for name, radius in radii.items() if radius not in (AUTO, None)]
        if given != sorted(given):
            raise InputError(f"inner_radius ({given[0]:g}) must not be above outer_radius ({given[1]:g}).")


@dataclass(frozen=True)
class Periodic:
    """`θ ← w` after each `every` steps (Mnih et al. 2015)."""

    every: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "every", whole("The target period", self.every))


Target = Polyak | Periodic | None
