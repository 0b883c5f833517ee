"""`untriad evaluate`."""

import os
from dataclasses import replace
from typing import Annotated, Any

import typer

import untriad
from untriad._base.errors import InputError
from untriad._base.interrupts import stage
from untriad._base.status import Status
from untriad.cli.estimates import FitOptions, ReportOptions
from untriad.cli.log_options import LogOptions, LogPath
from untriad.cli.options import AlgorithmOptions
from untriad.cli.output import progress_bar

_POLICY = (
    "uniform, logged, an action to take always, a saved model, or a table with state, action and optionally "
    "probability. Repeat it to compare policies; NAME=POLICY names one."
)
_COLUMN = "A policy that the log holds: the column of its actions, or those of its probabilities."
_BY = "A state column. Each of its segments gets a value, and a gain over the logged policy."


def evaluate(
    log: LogPath,
    *,
    policy: Annotated[list[str] | None, typer.Option("--policy", metavar="POLICY", help=_POLICY)] = None,
    policy_column: Annotated[list[str] | None, typer.Option(metavar="COLUMNS", help=_COLUMN)] = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help=_BY)] = None,
    fit: FitOptions,
    report: ReportOptions,
    columns: LogOptions,
    options: AlgorithmOptions,
) -> None:
    """Estimate what policies would earn, from a log of other decisions.

    Each gets a 95% interval, and the share of it that the log does not cover. Several are compared with each other and
    with the logged policy.

    \b
    Example:
      untriad evaluate visits.csv --policy uniform --discount 0.99
      untriad evaluate visits.csv --policy email --policy new=plan.csv \\
          --horizon 12 --by region --report plans.html
    """
    from untriad.reports.findings import LOGGED
    from untriad.reports.terminal import comparison_lines, estimate_lines

    if not policy and not policy_column:
        raise InputError("Give a --policy (uniform, logged, an action, a model or a table) or a --policy-column.")
    column = policy_column[0] if policy_column else None
    if len(policy_column or ()) > 1:
        raise InputError("Give --policy-column once. Any further policy needs a --policy, such as a table's file.")
    keywords = fit.keywords(options, control=False)
    report.check(log)
    with progress_bar("Evaluating") as progress:
        read = columns.read(log, column)
        named = _named(policy or [], column, read.actions)
        if len(named) > 1:
            comparison = untriad.compare(read, named, by=by, progress=progress, **keywords)
            result: Any = comparison
        else:
            [(name, only)], stages = named.items(), 1 if report.report is None else 2
            result = untriad.evaluate(read, only, by=by, progress=stage(progress, 0, stages), **keywords)
            result = result if only in (name, None) else replace(result, policy=name)
            estimates = {result.policy: result}
            if report.report is not None and result.policy != LOGGED:  # the verdict needs a paired difference
                estimates[LOGGED] = untriad.evaluate(read, LOGGED, progress=stage(progress, 1, stages), **keywords)
            comparison = untriad.Comparison(estimates)
    if report.plot is not None:
        result.plot(report.plot)
    if report.report is not None:
        comparison.report(report.report)
    lines = comparison_lines(comparison.findings) if len(named) > 1 else estimate_lines(result)
    diverged = any(each.status == Status.DIVERGED for each in comparison.estimates.values())
    report.finish(lines, result.to_dict(), diverged=diverged)


def _named(given: list[str], column: str | None, actions: tuple[Any, ...]) -> dict[str, str | None]:
    """Each policy by its name, with None for the column. A file or an action whose own name holds = stays whole."""
    named: dict[str, str | None] = {} if column is None else {column: None}
    for text in given:
        name, _, policy = text.partition("=")
        if not (name and policy) or text in actions or os.path.exists(os.path.expanduser(text)):
            name = policy = text
        if name in named:
            raise InputError(f"Two policies are called {name!r}. Name one otherwise, as --policy NAME=POLICY.")
        if name == "logged" != policy.lower():
            raise InputError("The name 'logged' stands for the policy that made the log. Give yours another.")
        named[name] = policy
    return named
