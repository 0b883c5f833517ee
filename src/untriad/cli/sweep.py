"""`untriad sweep`."""

from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

import untriad
from untriad.cli.options import Json, count_option
from untriad.cli.output import print_json, print_line, print_table, progress_bar, readable


def sweep(
    spec: Annotated[Path, typer.Argument(metavar="SPEC", help="A TOML file of problems, algorithms and settings.")],
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for results. The same command resumes it.")],
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
    threads: Annotated[int | None, count_option("Local threads (default: one for each core).")] = None,
    as_json: Json = False,
) -> None:
    """Compare algorithms over grids of settings and seeds.

    It writes results.parquet, with a row for each run, and three figures. A sweep file:

    \b
      problem = "baird-prediction"
      steps = 100_000
      seeds = 30
      [[grid]]
      algorithm = ["td", "tdc"]
      step_size = [0.001, 0.01, 0.1]

    \b
    Example:
      untriad sweep baird.toml --out baird
    """
    with progress_bar("Sweeping") as progress:
        result = untriad.sweep(spec, out, scheduler=scheduler, threads=threads, progress=progress)
    summary = result.to_dict() | {"figures": [str(path) for path in result.save_figures()]}
    if as_json:
        print_json(summary)
    else:
        _print_summary(summary)


def _print_summary(summary: dict[str, Any]) -> None:
    counts = f"{summary['diverged']:,} diverged, {summary['unsettled']:,} unsettled"
    resumed = f"; {summary['resumed']:,} were already done" if summary["resumed"] else ""
    print_line(f"{summary['runs']:,} runs: {counts}{resumed}.", "bold")
    for (problem, steps), rows in groupby(summary["best"], lambda row: (row["problem"], row["steps"])):
        print_line()
        print_line(f"{problem}, {steps:,} steps", "bold")
        print_table(
            [
                {
                    "algorithm": row["algorithm"],
                    "best_setting": row["setting"],
                    "error": row["error"],
                    "95% interval": row["interval"] and " to ".join(map(readable, row["interval"])),
                    "diverged": f"{row['diverged']:,}/{row['runs']:,}",
                }
                for row in rows
            ]
        )
    print_line()
    print_line("The best setting diverges least, then has the least mean final error.", "dim")
    for path in (summary["results"], *summary["figures"]):
        print_line(f"Wrote {path}")
