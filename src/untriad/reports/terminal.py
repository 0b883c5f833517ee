"""Estimates as lines of text: trouble first, then the answer, and then how it was reached."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from untriad._base.status import Status
from untriad.reports.findings import LOGGED, NOTABLE, Findings, LearnedFindings
from untriad.reports.wording import (
    UNKNOWN,
    Digits,
    Estimate,
    Measured,
    limits,
    percent,
    plain,
    quantity,
    rounded,
    segment_name,
)

_WIDTH = 80
_LABEL = 15


class Line(NamedTuple):
    text: str
    kind: str = "plain"  # or failure, caution, answer, heading
    indent: int = 0  # of what does not fit on a narrow screen


def as_text(lines: Iterable[Line]) -> str:
    return "\n".join(plain(line.text) for line in lines)


def estimate_lines(estimate: Estimate) -> list[Line]:
    return _framed(Findings({estimate.policy: estimate}), _answer(estimate))


def model_lines(findings: LearnedFindings) -> list[Line]:
    rules = list(findings.model.rules or ())
    texts = [
        f"{'if ' * (each is not rules[-1])}{each.condition}: {each.action} ({percent(each.share)})" for each in rules
    ]
    heading = "The rules, in order, each with its share of the logged decisions"
    answer = _answer(findings.common, findings.model.unrestricted)
    return _framed(findings, answer, _section(heading, texts) if rules else [])


def comparison_lines(findings: Findings) -> list[Line]:
    notes = [Line(note) for note in findings.notes()]
    return _framed(findings, [Line(findings.verdict(), "answer")], _values(findings), _leads(findings), notes)


def _framed(findings: Findings, *answer: list[Line]) -> list[Line]:
    failures = {each.cautions[0] for each in findings.estimates.values() if each.status == Status.DIVERGED}
    trouble = [Line(text, "failure" if text.endswith((*failures,)) else "caution", 2) for text in findings.cautions()]
    sections = [
        trouble,
        *answer,
        _segments(findings),
        _section("The fit", findings.fit()),
        _section("The log", findings.common.log_summary),
    ]
    return [line for section in sections if section for line in (Line(""), *section)][1:]


def _section(heading: str, facts: Iterable[str]) -> list[Line]:
    return [Line(heading, "heading"), *(Line(f"  {fact}", indent=4) for fact in facts)]


def _answer(estimate: Estimate, unrestricted: Estimate | None = None) -> list[Line]:
    def span(interval: tuple[float, float]) -> str:
        low, high = (rounded(end, estimate) for end in interval)
        return UNKNOWN if low == high == UNKNOWN else f"{low} to {high}"

    def measured(found: Measured | None) -> str | None:
        return None if found is None else f"{rounded(found.value, estimate)} ({span(found.interval)})"

    sampled = measured(estimate.importance_sampling)
    beyond = f"{percent(estimate.beyond_log)} of its decisions come later than any logged step"
    rows = {
        "Policy": estimate.policy + (", valued on held-out data" if estimate.held_out else ""),
        "Value": f"{rounded(estimate.value, estimate)} ({quantity(estimate)})",
        "95% interval": span(estimate.interval),
        "Logged policy": rounded(estimate.logged_value, estimate),
        "Improvement": measured(estimate.improvement),
        "Unrestricted": unrestricted and f"{measured(unrestricted)}, with no limit on the rules",
        "Cross-check": sampled and f"{sampled}, by importance sampling",
        "Uncovered": UNKNOWN if math.isnan(estimate.uncovered) else f"{percent(estimate.uncovered)} of its decisions",
        "Beyond the log": beyond if estimate.beyond_log > NOTABLE else None,
    }
    table = [
        Line(f"{name:<{_LABEL}}{text}", "answer" if name == "Value" else "plain", _LABEL)
        for name, text in rows.items()
        if text
    ]
    return [*table, Line(limits(estimate))] if math.isfinite(estimate.value) else table


def _values(findings: Findings) -> list[Line]:
    digits, rows = findings.digits, [("Policy", "Value", "95% interval", "Gain", "95% interval", "Uncovered")]
    for name in (*findings.ranked, LOGGED):
        each = findings.estimates[name]
        gain = _signed(findings.gains[name], digits) if name in findings.gains else ("", "")
        rows.append((name, digits.number(each.value), digits.span(each), *gain, percent(each.uncovered)))
    heading = f"{quantity(findings.common).capitalize()}, and the gain over the logged policy"
    return [Line(heading, "heading"), *_table(rows)]


def _leads(findings: Findings) -> list[Line]:
    rows = [("Between policies", "Difference", "95% interval")]
    for first, over in findings.leads.items():
        rows.append((first, "", ""))
        rows += [(f"  over {second}", *_signed(found, findings.digits)) for second, found in over.items()]
    return _table(rows) if findings.leads else []


def _segments(findings: Findings) -> list[Line]:
    """One row for each segment, or for each policy under each segment if there are several."""
    names = findings.ranked or [LOGGED]
    divided = [findings.estimates[name].segments for name in names]
    if not divided[0]:
        return []
    digits = Digits.of(segment.lift for segments in divided for segment in segments)
    rows = [("Segment", "Share", "Value", "Gain", "95% interval", "Uncovered")]
    for segments in zip(*divided, strict=True):
        label, share = segment_name(segments[0]), percent(segments[0].share)
        cells = [(digits.number(each.value), *_signed(each.lift, digits), percent(each.uncovered)) for each in segments]
        if len(names) == 1:
            rows.append((label, share, *cells[0]))
        else:
            rows.append((label, share, "", "", "", ""))
            rows += [(f"  {name}", "", *own) for name, own in zip(names, cells, strict=True)]
    return [Line(f"By {findings.common.by} at the start of an episode", "heading"), *_table(rows)]


def _signed(found: Measured, digits: Digits) -> tuple[str, str]:
    return digits.number(found.value, signed=True), digits.span(found, signed=True)


def _table(rows: Sequence[Sequence[str]]) -> list[Line]:
    """Names on the left, and numbers on the right. A name that would make the table too wide gets a line to itself."""
    widths = [max(map(len, column)) for column in list(zip(*rows, strict=True))[1:]]
    names = [plain(row[0]) for row in rows]
    gap = 2 if len(names[0]) + sum(widths) + 2 * len(widths) <= _WIDTH else 1
    room = max(_WIDTH - sum(widths) - gap * len(widths), len(names[0]))
    first = max(size for size in map(cell_len, names) if size <= room)
    lines = []
    for name, row in zip(names, rows, strict=True):
        numbers = "".join(cell.rjust(gap + width) for cell, width in zip(row[1:], widths, strict=True))
        if cell_len(name) > first and numbers.strip():
            lines.append(Line(name, indent=2))
            name = ""
        lines.append(Line(f"{name}{' ' * (first - cell_len(name))}{numbers}".rstrip()))
    return lines
