"""An estimate in words: trouble first, then the answer, and then how it was reached."""

import math
from typing import NamedTuple

from untriad._base.status import Status
from untriad.offline.result import Estimate


class Line(NamedTuple):
    text: str
    kind: str = "plain"  # or failure, caution, answer, heading


def lines(estimate: Estimate) -> list[Line]:
    failed = estimate.status == Status.DIVERGED
    trouble = [Line(text, "failure" if failed and not i else "caution") for i, text in enumerate(estimate.cautions)]
    sections = [trouble, _answer(estimate), _fit(estimate), _section("The log", estimate.log_summary)]
    return [line for section in sections if section for line in (Line(""), *section)][1:]


def describe(estimate: Estimate) -> str:
    return "\n".join(line.text for line in lines(estimate))


def quantity(estimate: Estimate) -> str:
    """What the value measures."""
    if estimate.discount is None:
        return "reward per step"
    return "total reward of an episode" if estimate.discount == 1 else f"return at discount {estimate.discount:.10g}"


def rounded(value: float, estimate: Estimate) -> str:
    """`value` to four digits, or as many as tell the ends of the interval apart."""
    if not math.isfinite(value):
        return "unknown"
    width = estimate.interval[1] - estimate.interval[0]
    needed = 2 + math.ceil(math.log10(abs(value) / width)) if 1e-8 * abs(value) < width < abs(value) else 0
    return f"{value:,.{max(4, needed)}g}"


def _answer(estimate: Estimate) -> list[Line]:
    value, low, high, logged = (
        rounded(number, estimate) for number in (estimate.value, *estimate.interval, estimate.logged_value)
    )
    rows = {
        "Policy": estimate.policy + (", valued on held-out data" if estimate.held_out else ""),
        "Value": f"{value} ({quantity(estimate)})",
        "95% interval": "unknown" if low == high == "unknown" else f"{low} to {high}",
        "Logged policy": logged,
        "Uncovered": "unknown" if math.isnan(estimate.uncovered) else f"{estimate.uncovered:.1%} of its decisions",
    }
    table = [Line(f"{name:<15}{text}", "answer" if name == "Value" else "plain") for name, text in rows.items()]
    if math.isfinite(estimate.value):
        table.append(Line("The interval covers sampling error, not poor features or causes that the log leaves out."))
    return table


def _fit(estimate: Estimate) -> list[Line]:
    facts = (
        f"Status: {estimate.status} ({estimate.algorithm}, {estimate.solver} solver).",
        f"Features: {estimate.n_features:,}, {estimate.features}.",
        f"Ridge: {estimate.ridge:.3g}. {estimate.ridge_reason}",
        f"Shrinkage of each action toward its state's value, in observations: {estimate.shrinkage:.4g}.",
    )
    return _section("The fit", facts)


def _section(heading: str, facts: tuple[str, ...]) -> list[Line]:
    return [Line(heading, "heading"), *(Line(f"  {fact}") for fact in facts)]
