"""Step sizes that fall with time."""

from dataclasses import dataclass
from typing import Final, Literal

from untriad._base.errors import number

Auto = Literal["auto"]
AUTO: Final = "auto"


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
