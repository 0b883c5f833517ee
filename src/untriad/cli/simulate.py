"""`untriad simulate`."""

import statistics
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import untriad
from untriad._base.status import Status
from untriad.cli.options import AlgorithmName, AlgorithmOptions, Json, ProblemName, Seed, count_option
from untriad.cli.output import print_json, print_line, print_table, progress_bar, readable

if TYPE_CHECKING:
    from untriad.experiments.simulation import Runs

_MOST_ROWS = 10
_TROUBLES = {
    Status.DIVERGED: ("diverged: growing, not finite, or held in place by the ball.", "bold red"),
    Status.UNSETTLED: ("had not settled by the end: try more --steps.", "bold yellow"),
}


def simulate(
    problem: ProblemName,
    algorithm: AlgorithmName,
    *,
    steps: Annotated[int, count_option("Steps in each run.")] = 1_000_000,
    seeds: Annotated[int, count_option("How many runs, with consecutive seeds.")] = 1,
    seed: Seed = 0,
    options: AlgorithmOptions,
    measure: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Also record weighted_error, rmspbe, reward_rate_error, weight_norm or policy_value. "
            "It may be repeated; --plot draws the first.",
        ),
    ] = None,
    threads: Annotated[int | None, count_option("Runs at a time (default: one for each core).")] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the learning curve as .png, .svg or .pdf.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run an algorithm on a finite problem.

    Each run is measured against the exact values. Settings that are left out are chosen from the problem.

    \b
    Example:
      untriad simulate baird-prediction --algorithm td --steps 1e6 --seeds 10
      untriad simulate baird-prediction --algorithm td --step-size 0.01 --no-target
    """
    chosen, measures = options.algorithm(algorithm), measure or ["error"]
    if plot is not None:
        from untriad.plots import canvas

        canvas.check_format(plot)
    with progress_bar("Simulating") as progress:
        runs = untriad.simulate(
            problem, chosen, steps=steps, seeds=seeds, seed=seed, measures=measures, threads=threads, progress=progress
        )
    if plot is not None:
        canvas.save(runs.plot(measure=measures[0]), plot)
    if as_json:
        print_json(runs.to_dict())
    else:
        _print_summary(problem, runs)


def _print_summary(problem: str, runs: "Runs") -> None:
    statuses = Counter(run.status for run in runs)
    for status, (trouble, style) in _TROUBLES.items():
        if statuses[status]:
            print_line(
                f"{statuses[status]:,} of {len(runs):,} runs {trouble}" if runs[1:] else f"The run {trouble}", style
            )
    print_line(f"{runs.algorithm.name} on {problem}, {runs.steps:,} steps", "bold")
    print_line()
    print_table(
        [
            {
                "seed": run.seed,
                "status": run.status,
                "value": run.value,
                "error": run.error,
                **runs.final(index),
                "ridge": run.ridge,
                "stopped_at": run.steps if run.steps < runs.steps else None,
            }
            for index, run in enumerate(runs[:_MOST_ROWS])
        ]
    )
    if len(runs) > _MOST_ROWS:
        print_line(f"... and {len(runs) - _MOST_ROWS:,} more; --json prints them all.", "dim")
    print_line()
    if len(runs) > 1:
        print_line(f"Median error: {readable(statistics.median(run.error for run in runs))}")
    print_line(f"True {'reward rate' if runs.algorithm.differential else 'value'}: {readable(runs.true_value)}")
    used = [
        name.replace("_", " ") + ("" if value is True else f" {readable(value)}")
        for name, value in runs[0].settings.items()
        if value is not None and value is not False
    ]
    for reason in sorted({run.ridge_reason for run in runs})[:3]:
        print_line(f"Ridge: {reason}")
    print_line(f"Settings at the end: {', '.join(used)}")
