"""The sections of the page."""

import math
from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element

from untriad.reports.findings import LOGGED, NOTABLE, Findings
from untriad.reports.markup import Content, Group, Mark, bar, bullets, forest, table, tag
from untriad.reports.wording import Digits, Estimate, LearnedModel, Measured, percent, segment_name

_TONES = {1: "better", 0: "unsure", -1: "worse"}
_MOST_BARS = 12


def _section(heading: str, *content: Content) -> Element:
    return tag("section", tag("h2", heading), *content)


def values(findings: Findings) -> Element:
    def difference(name: str, found: Measured) -> Mark:
        return Mark(name, found.value, found.interval, _TONES[findings.sign(found)])

    def level(name: str, each: Estimate) -> Mark:
        remarks = ["valued on held-out episodes"] * each.held_out + _doubts(each.uncovered)
        return Mark(name, each.value, each.interval, "logged" if name == LOGGED else "policy", "; ".join(remarks))

    digits, logged = findings.digits, findings.estimates.get(LOGGED)
    base = Mark(LOGGED, findings.common.logged_value, None, "logged") if logged is None else level(LOGGED, logged)
    marks = [level(name, findings.estimates[name]) for name in findings.ranked]
    content: list[Content] = [
        tag("p.note", "A point is an estimate, and its line the 95% interval. The dashes mark the logged policy."),
        forest([Group([*marks, base])], base.value, digits),
    ]
    if findings.gains:
        gains = [difference(name, found) for name, found in findings.gains.items()]
        paired = (
            "Both sides of a difference rest on the same episodes, so it can be sure where their own intervals "
            "overlap. A hollow point is a difference that the log does not establish."
        )
        content += [
            tag("h3", "Gain over the logged policy"),
            tag("p.note", paired),
            forest([Group(gains)], 0, digits, signed=True),
        ]
    if findings.leads:
        groups = [
            Group([difference(f"over {second}", found) for second, found in over.items()], first)
            for first, over in findings.leads.items()
        ]
        content += [tag("h3", "Between policies"), forest(groups, 0, digits, signed=True)]
    return _section("What each policy earns", *content, bullets(findings.notes(), "ul.note"))


def _doubts(uncovered: float) -> list[str]:
    return [f"{percent(uncovered)} uncovered"] if uncovered > NOTABLE else []


def segments(findings: Findings) -> Element | None:
    divided = {name: findings.estimates[name].segments for name in findings.ranked}
    if not any(divided.values()):
        return None
    digits = Digits.of(segment.lift for own in divided.values() for segment in own)
    count, groups = sum(map(len, divided.values())), []
    for alike in zip(*divided.values(), strict=True):
        label = segment_name(alike[0])
        about = f"{percent(alike[0].share)} of episodes; logged {digits.number(alike[0].logged_value)}"
        marks = []
        for name, each in zip(divided, alike, strict=True):
            name, remarks = (label, [about]) if len(divided) == 1 else (name, [])
            remark = "; ".join(remarks + _doubts(each.uncovered))
            marks.append(
                Mark(name, each.lift.value, each.lift.interval, _TONES[findings.sign(each.lift, count)], remark)
            )
        groups.append(Group(marks) if len(divided) == 1 else Group(marks, label or " ", about))
    note = (
        f"The gain over the logged policy, by {findings.common.by} at the start of an episode. A point is filled only "
        f"if it is sure to lie on its side of 0, allowing for the {count} that were looked at."
    )
    return _section("For whom", tag("p.note", note), forest(groups, 0, digits, signed=True))


def policy(model: LearnedModel) -> Iterator[Element]:
    """What a learned policy does, what it relies on, and where it differs from the log."""
    if model.rules is not None:
        rows = [
            (f"{place}.", each.condition, tag("b", str(each.action)), percent(each.share))
            for place, each in enumerate(model.rules, 1)
        ]
        note = tag("p.note", "The first rule that holds decides. Its share is of the logged decisions.")
        yield _section("The rules", note, table(("", "If", "Then", "Share"), rows, "table.rules"))
    if model.importance:
        yield _importance(model.importance)
    if model.departures is not None:
        regions = [
            tag(
                "li",
                tag("b", each.condition),
                f" ({percent(each.share)} of decisions): it takes “{each.action}” {each.policy_rate:.0%} of the time, "
                f"against {each.logged_rate:.0%} in the log, mostly in place of “{each.instead_of}”.",
            )
            for each in model.departures.regions
        ]
        changes = [
            (f"{each.logged} → {each.policy}", bar((each.share, "policy")), percent(each.share))
            for each in model.departures.changes
        ]
        yield _section(
            "Where it differs from the log",
            tag("p", f"It takes another action in {percent(model.departures.share)} of the logged decisions."),
            tag("ul", *regions) if regions else None,
            table(("Log → policy", "", "Share"), changes, "table.bars") if changes else None,
        )


def _importance(shares: Mapping[str, float]) -> Element:
    if not any(shares.values()):
        return _section("What it relies on", tag("p", "No column of the state changes what it earns."))
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    if len(rest := ranked[_MOST_BARS - 1 :]) > 1:
        ranked[_MOST_BARS - 1 :] = [(f"{len(rest):,} other columns", sum(share for _, share in rest))]
    rows = [(name, bar((share, "policy")), percent(share)) for name, share in ranked]
    note = "Each column's share of what the policy loses when it is given that column from another logged decision."
    return _section("What it relies on", tag("p.note", note), table(("Column", "", "Importance"), rows, "table.bars"))


def coverage(findings: Findings) -> Element:
    note = (
        "A decision is uncovered if the log all but never took that action in such a state. Its worth is a guess. "
        "The blue bars are a policy's decisions, with the uncovered part in orange, and the black ones the log's."
    )
    names, content = findings.ranked or [LOGGED], []
    for name in names:
        each = findings.estimates[name]
        share = "coverage unknown" if math.isnan(each.uncovered) else f"{percent(each.uncovered)} uncovered"
        summary = tag("summary", tag("b", tag("bdi", name)), f": {share}")
        shown = name == names[0] or each.uncovered > NOTABLE
        content.append(tag("details", summary, *_actions(each), **({"open": ""} if shown else {})))
    return _section("How far the log covers each policy", tag("p.note", note), *content)


def _actions(estimate: Estimate) -> list[Content]:
    def use(action: Estimate) -> float:
        return action.logged + (0 if math.isnan(action.policy) else action.policy)

    kept = sorted(estimate.actions, key=use, reverse=True)[:_MOST_BARS]
    rows = [
        (
            tag("bdi", str(each.action)),
            tag(
                "div",
                bar((each.policy - each.uncovered, "policy"), (each.uncovered, "worse")),
                bar((each.logged, "logged")),
            ),
            percent(each.policy),
            percent(each.logged),
        )
        for each in estimate.actions
        if each in kept
    ]
    some = f"These are the {len(kept)} commonest of {len(estimate.actions):,} actions."
    return [
        table(("Action", "Share of decisions", "Policy", "Log"), rows, "table.bars"),
        tag("p.note", some) if len(kept) < len(estimate.actions) else None,
    ]


def provenance(findings: Findings) -> Element:
    read, fit = bullets(findings.common.log_summary), bullets(findings.fit())
    return _section("How the log was read", read, tag("h3", "The fit"), fit)
