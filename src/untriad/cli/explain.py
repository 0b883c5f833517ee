"""`untriad explain`."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import untriad
from untriad.cli.options import Json
from untriad.cli.output import plain, print_json, print_line, readable

if TYPE_CHECKING:
    from untriad.model import Model
    from untriad.model.explanation import Departures
    from untriad.model.rules import Rule

_COLUMNS, _CHANGES = 10, 5  # that the screen shows
_LEAST = 0.005  # the importance of a column that is worth a line
_BAR = 30


def explain(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file saved by learn or train.")],
    *,
    sql: Annotated[bool, typer.Option("--sql", help="Print only the rules, as a SQL CASE expression.")] = False,
    as_json: Json = False,
) -> None:
    """Show a policy's rules, the columns that it relies on, and where it differs from the log.

    A model has rules if it was made by untriad learn --rules N.

    \b
    Example:
      untriad explain policy.npz
      untriad explain policy.npz --sql > policy.sql
    """
    loaded = untriad.load_model(model)
    if as_json:
        print_json({"sql": loaded.to_sql()} if sql else _facts(loaded))
    elif sql:
        _print_sql(loaded.to_sql())
    else:
        for place, (heading, *lines) in enumerate(_sections(loaded)):
            if place:
                print_line()
            print_line(heading, "bold")
            for line in lines:
                print_line(f"  {line}")


def _print_sql(text: str) -> None:
    if sys.stdout.isatty():
        for line in text.split("\n"):
            print_line(line)
    else:  # every label exactly, whatever the locale
        sys.stdout.buffer.write(f"{text}\n".encode(errors="backslashreplace"))


def _facts(model: "Model") -> dict[str, Any]:
    rules, departures = model.rules, model.departures
    return {
        "features": model.features.kind,
        "columns": model.schema.names,
        "actions": model.actions,
        "rules": rules and [asdict(rule) for rule in rules],
        "importance": model.importance,
        "departures": departures and asdict(departures),
        "info": model.info,
    }


def _sections(model: "Model") -> Iterator[list[str]]:
    """Each starts with its heading."""
    rules, importance, departures = model.rules, model.importance, model.departures
    made = f"{model.features.size:,} {model.features.kind} features" if rules is None else "if-then rules"
    yield [
        "The policy",
        f"Actions: {_some(model.actions)}.",
        f"Columns: {_some(model.schema.names)}.",
        f"Made of {made}.",
    ]
    if values := list(_values(model.info)):
        yield ["Its value", *values]
    if rules is None:
        yield ["Rules", "It has none. For a policy of a few rules, and their SQL: untriad learn LOG --rules 8 ..."]
    else:
        yield ["Rules: the first that holds decides (with its share of the logged decisions)", *_rules(rules)]
    if importance is not None:
        yield ["Importance: shares of the value that is lost when a column is shuffled", *_importance(importance)]
    if departures is not None:
        yield ["Where it differs from the log", *_departures(departures)]
    elif "curve" in model.extras:
        yield ["Importance, and differences from the log", "Not known: it was trained in an environment, with no log."]
    else:
        yield ["Importance, and differences from the log", "Not in this file. To have them, run untriad learn again."]


def _some(names: tuple[Any, ...]) -> str:
    more = f", and {len(names) - _COLUMNS:,} more" if len(names) > _COLUMNS + 1 else ""
    return ", ".join(map(str, names[:_COLUMNS] if more else names)) + more


def _values(info: dict[str, Any]) -> Iterator[str]:
    """`info` may hold anything, if the model was made by hand."""
    rows = {
        "On held-out episodes": _measured(info),
        "Logged policy": _measured({"value": info.get("logged_value")}),
        "Improvement": _measured(info.get("improvement")),
        "Without rules": _measured(info.get("unrestricted")),
        "Mean return in training": _measured({"value": info.get("mean_return")}),
    }
    yield from (f"{name:<25}{text}" for name, text in rows.items() if text)
    if isinstance(cautions := info.get("cautions"), list):
        yield from (f"Caution: {each}" for each in cautions)


def _measured(entry: Any) -> str | None:
    match entry:
        case {"value": float(value), "interval": [float(low), float(high)]}:
            return f"{readable(value)} (95% interval {readable(low)} to {readable(high)})"
        case {"value": float(value)}:
            return readable(value)
    return None


def _rules(rules: tuple["Rule", ...]) -> Iterator[str]:
    for place, rule in enumerate(rules, 1):
        text = f"{rule.condition}:" if place == len(rules) else f"if {rule.condition}:"
        yield f"{place:>{len(str(len(rules)))}}. {_percent(rule.share):>4}  {text} {rule.action}"


def _importance(importance: dict[str, float]) -> Iterator[str]:
    ranked = sorted(importance.items(), key=lambda pair: -pair[1])
    shown = [(plain(name), share) for name, share in ranked[:_COLUMNS] if share >= _LEAST]
    if not any(importance.values()):
        yield "It relies on no column: it takes the same action throughout the log."
        return
    if rest := ranked[len(shown) :]:
        name = plain(rest[0][0]) if len(rest) == 1 else f"{len(rest):,} other columns"
        shown.append((name, sum(share for _, share in rest)))
    width = max(len(name) for name, _ in shown)
    yield from (f"{name:<{width}}  {_percent(share):>4}  {'#' * round(_BAR * share)}".rstrip() for name, share in shown)


def _departures(departures: "Departures") -> Iterator[str]:
    yield (
        f"It takes another action in {_percent(departures.share)} of the logged decisions" + ".:"[departures.share > 0]
    )
    for change in departures.changes[:_CHANGES]:
        yield f"  {_percent(change.share):>4}  {change.policy} in place of {change.logged}"
    for each in departures.regions:
        where = "Everywhere" if each.share == 1 else f"Where {each.condition} ({_percent(each.share)} of decisions)"
        yield f"{where}:"
        rates = f"from {_percent(each.logged_rate)} to {_percent(each.policy_rate)}"
        yield f"  {each.action} rises {rates}, mostly in place of {each.instead_of}."


def _percent(share: float) -> str:
    return "<1%" if 0 < share < _LEAST else f"{share:.0%}"
