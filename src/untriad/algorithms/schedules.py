"""The pace of learning: step sizes that fall with time, and target networks, the slow copies θ of the weights w."""

from dataclasses import dataclass
from typing import Final, Literal

from untriad._base.errors import InputError, number, whole

Auto = Literal["auto"]
AUTO: Final = "auto"
Radius = float | Auto | None


@dataclass(frozen=True)
class Decay:
    """`start / (1 + t / delay) ** power` at step t, counted from 0.

    The value is refreshed once t has grown by a sixteenth, and at least every 1,024 steps.
    A power in (0.5, 1] gives the infinite sum and finite sum of squares that the theory asks for.
    """

    start: float
    power: float = 0.7
    delay: float = 1000.0

    def __post_init__(self) -> None:
        number("start", self.start, above=True)
        number("power", self.power, high=1)
        number("delay", self.delay, above=True)


Schedule = float | Decay | Auto


def check_schedule(name: str, schedule: Schedule, high: float = float("inf")) -> None:
    if schedule != AUTO:
        number(name, schedule.start if isinstance(schedule, Decay) else schedule, high=high, above=True)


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
