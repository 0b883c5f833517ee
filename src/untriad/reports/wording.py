"""The numbers and phrases that the terminal, the page and the figure share."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

# Those of `offline`, which show themselves through this package.
Estimate = Any
Measured = Any
LearnedModel = Any

UNKNOWN = "unknown"
_MOST_DIGITS = 10
_LONGEST_WHOLE = 1e15  # larger numbers get an exponent


def plain(value: object) -> str:
    """`value` as text, with control characters spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def listed(names: Sequence[str], most: int = 3) -> str:
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1} others"
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def percent(share: float) -> str:
    return UNKNOWN if math.isnan(share) else f"{share:.1%}"


def quantity(estimate: Estimate) -> str:
    """What the value measures."""
    if estimate.discount is None:
        return "reward per step"
    if estimate.horizon == 1:
        return "reward of the first step"
    steps = "" if estimate.horizon is None else f" of the first {estimate.horizon:,} steps"
    if estimate.discount == 1:
        return f"total reward{steps or ' of an episode'}"
    return f"return{steps} at discount {estimate.discount:.10g}"


def segment_name(segment: Any) -> str:
    return "(missing)" if segment.label is None else str(segment.label)


def rounded(value: float, estimate: Estimate) -> str:
    """`value` to four digits, or as many as tell the ends of the interval apart."""
    if not math.isfinite(value):
        return UNKNOWN
    width = estimate.interval[1] - estimate.interval[0]
    needed = 2 + math.ceil(math.log10(abs(value) / width)) if 1e-8 * abs(value) < width < abs(value) else 0
    whole = len(f"{abs(value):.0f}") if abs(value) < _LONGEST_WHOLE else 0
    return f"{value:,.{max(4, needed, whole)}g}"


@dataclass(frozen=True)
class Digits:
    """Numbers with the same decimal places, so that a column of them can be compared at a glance."""

    places: int | None  # None where they are too large or small to write out

    @classmethod
    def of(cls, found: Iterable[Measured]) -> "Digits":
        """Two digits of the narrowest interval's width, or four of the values if they are exact."""
        intervals = [each.interval for each in found if all(map(math.isfinite, each.interval))]
        size = max((abs(end) for each in intervals for end in each), default=0.0) or 1.0
        widths = [high - low for low, high in intervals if high - low > size / 10 ** (_MOST_DIGITS - 2)]
        places = max(1 - math.floor(math.log10(min(widths, default=size / 100))), 0)
        return cls(places if places <= _MOST_DIGITS and size < _LONGEST_WHOLE else None)

    def number(self, value: float, *, signed: bool = False) -> str:
        if not math.isfinite(value):
            return UNKNOWN
        form = ".4g" if self.places is None else f",.{self.places}f"
        return format(value, f"+{form}" if signed and value else f"z{form}")

    def span(self, found: Measured, *, signed: bool = False) -> str:
        low, high = (self.number(end, signed=signed) for end in found.interval)
        return UNKNOWN if low == high == UNKNOWN else f"{low} to {high}"


def limits(estimate: Estimate, subject: str = "The interval") -> str:
    poor = "" if estimate.features in ("learned", "tabular") else "poor features, or "
    return f"{subject} cannot cover {poor}causes that the log leaves out."
