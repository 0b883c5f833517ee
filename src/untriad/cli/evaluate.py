"""`untriad evaluate`."""

from typing import Annotated

import typer

import untriad
from untriad._base.errors import InputError
from untriad.cli.estimates import FitOptions, ReportOptions
from untriad.cli.log_options import LogOptions, LogPath
from untriad.cli.options import AlgorithmOptions
from untriad.cli.output import progress_bar

_POLICY = "uniform, logged, a saved model, or a table with state, action and optionally probability."
_COLUMN = "Instead, the log's column of the policy's actions, or of its probabilities."


def evaluate(
    log: LogPath,
    *,
    policy: Annotated[str | None, typer.Option("--policy", metavar="POLICY", help=_POLICY)] = None,
    policy_column: Annotated[str | None, typer.Option(metavar="COLUMNS", help=_COLUMN)] = None,
    fit: FitOptions,
    report: ReportOptions,
    columns: LogOptions,
    options: AlgorithmOptions,
) -> None:
    """Estimate what a policy would earn, from a log of other decisions.

    The report gives a 95% interval, the logged policy's value, and how much of the policy the log does not cover.

    \b
    Example:
      untriad evaluate visits.csv --policy uniform --discount 0.99
      untriad evaluate visits.csv --policy plan.csv --average-reward --plot value.png
    """
    if (policy is None) == (policy_column is None):
        raise InputError("Give either --policy (uniform, logged, a model or a table) or --policy-column.")
    keywords = fit.keywords(options, control=False)
    with progress_bar("Evaluating") as progress:
        estimate = untriad.evaluate(columns.read(log, policy_column), policy, progress=progress, **keywords)
    report.draw(estimate)
    report.finish(estimate)
