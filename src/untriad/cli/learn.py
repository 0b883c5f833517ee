"""`untriad learn`."""

from pathlib import Path
from typing import Annotated

import typer

import untriad
from untriad._base.errors import InputError
from untriad._base.status import Status
from untriad.cli.estimates import FitOptions, ReportOptions
from untriad.cli.log_options import LogOptions, LogPath
from untriad.cli.options import AlgorithmOptions
from untriad.cli.output import progress_bar


def learn(
    log: LogPath,
    *,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The file to save the policy to, such as policy.npz.")],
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
    """
    from untriad.model.storage import check_replaceable

    if out.resolve() in (Path(log).resolve(), report.plot and report.plot.resolve()):
        raise InputError(f"--out {out} is also the log or the plot. Give the model a file of its own.")
    keywords = fit.keywords(options, control=True)
    check_replaceable(out, "--out")
    with progress_bar("Learning") as progress:
        model = untriad.learn(columns.read(log), progress=progress, **keywords)
    estimate = model.estimate
    assert estimate is not None
    report.draw(estimate)  # first, so that the model is replaced only once nothing else can fail
    if estimate.status == Status.DIVERGED:
        report.finish(estimate, "", f"Nothing was written to {out}.", model=None)
    else:
        model.save(out)
        report.finish(estimate, "", f"Wrote {out}", model=str(out))
