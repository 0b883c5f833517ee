"""`untriad analyze`."""

from pathlib import Path
from typing import Annotated

import typer

import untriad
from untriad.cli.options import AlgorithmName, AlgorithmOptions, Json, ProblemName, Seed
from untriad.cli.output import print_json, print_line, progress_bar

_STYLES = {"proved": "bold green", "stable": "bold green", "unstable": "bold red"}


def analyze(
    problem: ProblemName,
    algorithm: AlgorithmName,
    *,
    options: AlgorithmOptions,
    seed: Seed = 0,  # every command takes it, and the analysis is the same for every seed
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save error and stability against ridge as .png, .svg or .pdf.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say whether an algorithm converges, and where, without running it.

    The verdict is proved (a sufficient condition holds), stable (by eigenvalues) or unstable.

    \b
    Example:
      untriad analyze baird-prediction --algorithm td --ridge 0.1
      untriad analyze w-to-2w-control --algorithm q-learning --plot ridge.png
    """
    chosen = options.algorithm(algorithm)
    if plot is not None:
        from untriad.plots import canvas

        canvas.check_format(plot)
    with progress_bar("Analyzing"):
        report = untriad.analyze(problem, chosen)
        if plot is not None:
            canvas.save(report.plot(), plot)
    if as_json:
        print_json(report.to_dict())
        return
    headline, *lines = report.lines()
    print_line(headline, _STYLES[report.verdict])
    for line in lines:
        print_line(line, "bold yellow" if line in report.cautions else "")
