"""The page's elements and its two kinds of chart. Text is only ever an element's text, so it cannot become markup."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree.ElementTree import Element

from matplotlib.ticker import MaxNLocator

from untriad.reports.wording import Digits, plain

Content = Element | str | None
_MARGIN = 0.06  # of a plot's range, on each side


def tag(name: str, /, *content: Content, **attributes: str) -> Element:
    """`name` may end in classes, as in "p.note". None in the content is left out."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {}, **attributes)
    for each in content:
        if isinstance(each, Element):
            element.append(each)
        elif each is not None and len(element):
            element[-1].tail = (element[-1].tail or "") + plain(each)
        elif each is not None:
            element.text = (element.text or "") + plain(each)
    return element


def bullets(items: Iterable[str], name: str = "ul") -> Element:
    return tag(name, *(tag("li", each) for each in items))


def table(header: Sequence[str], rows: Iterable[Sequence[Content]], name: str = "table") -> Element:
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    head = tag("tr", *(tag("th", cell, scope="col") for cell in header))
    return tag(name, tag("thead", head), tag("tbody", *body))


class Mark(NamedTuple):
    """One row of a forest plot."""

    name: str
    value: float
    interval: tuple[float, float] | None
    tone: str = "unsure"  # or better, worse, policy, logged
    remark: str = ""


class Group(NamedTuple):
    marks: Sequence[Mark]
    heading: str = ""
    remark: str = ""


def forest(groups: Sequence[Group], reference: float, digits: Digits, *, signed: bool = False) -> Element:
    """Points with their intervals, on one axis, with a line at `reference`. The numbers stand beside them as text."""
    marks = [mark for group in groups for mark in group.marks]
    axis = _Axis.around([reference, *(end for mark in marks for end in (mark.value, *(mark.interval or ())))])
    rows = []
    for group in groups:
        if group.heading:
            rows.append(tag("div.group", tag("bdi", group.heading), " ", tag("small", group.remark)))
        for mark in group.marks:
            span = None if mark.interval is None else tag("small", f"({digits.span(mark, signed=signed)})")
            name = tag("div.name", tag("bdi", mark.name), " ", tag("small", mark.remark) if mark.remark else None)
            numbers = tag("div.numbers", tag("b", digits.number(mark.value, signed=signed)), " ", span)
            rows.append(tag(f"div.row.{mark.tone}", name, axis.plot(mark, reference), numbers))
    return tag("div.forest", *rows, tag("div.row.axis", axis.labels()))


@dataclass(frozen=True)
class _Axis:
    """Places are percentages, so a plot takes any width while its text and points keep their size."""

    low: float
    high: float
    ticks: tuple[float, ...]

    @classmethod
    def around(cls, numbers: Iterable[float]) -> "_Axis":
        finite = [each for each in numbers if math.isfinite(each)] or [0.0]
        low, high = min(finite), max(finite)
        size = max(-low, high) or 1.0
        margin = _MARGIN * (high - low if high - low > 1e-9 * size else size)
        low, high = low - margin, high + margin
        ticks = MaxNLocator(5 if 1e-3 < size < 1e5 else 3, steps=[1, 2, 5, 10]).tick_values(low, high)
        return cls(low, high, tuple(float(each) for each in ticks if low + margin / 2 <= each <= high - margin / 2))

    def place(self, value: float) -> str:
        return f"{100 * (value - self.low) / (self.high - self.low):.2f}%"

    def plot(self, mark: Mark, reference: float) -> Element:
        uprights = [*(("line.tick", each) for each in self.ticks), ("line.reference", reference)]
        shapes = [
            tag(name, x1=self.place(each), x2=self.place(each), y1="0", y2="100%")
            for name, each in uprights
            if math.isfinite(each)
        ]
        if mark.interval is not None and all(map(math.isfinite, mark.interval)):
            low, high = map(self.place, mark.interval)
            shapes.append(tag("line.interval", x1=low, x2=high, y1="50%", y2="50%"))
        if math.isfinite(mark.value):
            shapes.append(tag("circle", cx=self.place(mark.value), cy="50%", r="4.5"))
        return _drawing(shapes)

    def labels(self) -> Element:
        return _drawing(tag("text", f"{each:z,.10g}", x=self.place(each), y="15") for each in self.ticks)


def bar(*parts: tuple[float, str]) -> Element:
    """Shares of the whole width, end to end, each with its tone."""
    shapes, start = [], 0.0
    for share, tone in parts:
        if share > 0:
            shapes.append(tag(f"rect.{tone}", x=f"{start:.2%}", width=f"{share:.2%}", height="100%"))
            start += share
    return tag("div.bar", _drawing(shapes))


def _drawing(shapes: Iterable[Element]) -> Element:
    return tag("div.plot", tag("svg", *shapes, **{"aria-hidden": "true"}))
