"""`untriad learn`."""

from pathlib import Path
from typing import Annotated

import typer

import untriad
from untriad._base.status import Status
from untriad.cli.estimates import FitOptions, ReportOptions
from untriad.cli.log_options import LogOptions, LogPath
from untriad.cli.options import AlgorithmOptions, count_option
from untriad.cli.output import progress_bar


def learn(
    log: LogPath,
    *,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The file to save the policy to, such as policy.npz.")],
    rules: Annotated[int | None, count_option("Learn a policy of at most N if-then rules.")] = None,
    fit: FitOptions,
    report: ReportOptions,
    columns: LogOptions,
    options: AlgorithmOptions,
) -> None:
    """Learn a better policy from a log of decisions.

    Its value is estimated on data that it was not learned from. A run that diverges saves nothing.

    \b
    Example:
      untriad learn visits.csv --discount 0.99 --out policy.npz
      untriad learn visits.csv --horizon 12 --rules 8 --out rules.npz \\
          --report rules.html
    """
    from untriad.model.storage import check_replaceable
    from untriad.reports.terminal import model_lines

    report.check(log, out)
    keywords = fit.keywords(options, control=True)
    check_replaceable(out, "--out")
    with progress_bar("Learning") as progress:
        model = untriad.learn(columns.read(log), rules=rules, progress=progress, **keywords)
    estimate, diverged = model.estimate, model.estimate.status == Status.DIVERGED
    if report.plot is not None:
        estimate.plot(report.plot)
    if report.report is not None:
        model.report(report.report)
    if not diverged:
        model.save(out)  # last, so that the model is replaced only once nothing else can fail
    result = estimate.to_dict() | {
        "model": None if diverged else str(out),
        "rules": model.rules,
        "unrestricted": model.unrestricted and model.unrestricted.to_dict(),
    }
    closing = f"Nothing was written to {out}." if diverged else f"Wrote {out}"
    report.finish(model_lines(model.findings), result, closing, diverged=diverged)
