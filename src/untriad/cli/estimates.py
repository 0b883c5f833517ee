"""What `evaluate` and `learn` share: their options, and how an estimate is shown."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from untriad._base.errors import InputError
from untriad.algorithms.named import default_algorithm
from untriad.cli.options import AlgorithmOptions, Json, count_option, number_option, plot_option
from untriad.cli.output import print_json, print_line, print_prose

if TYPE_CHECKING:
    from untriad.reports.terminal import Line

_STYLES = {"failure": "bold red", "caution": "bold yellow", "answer": "bold", "heading": "bold", "plain": ""}


@dataclass(frozen=True)
class FitOptions:
    discount: Annotated[Any, number_option("Discount of future rewards, from 0 to 1.")] = None
    average_reward: Annotated[
        bool, typer.Option("--average-reward", help="Value the reward per step, instead of a discounted return.")
    ] = False
    horizon: Annotated[int | None, count_option("Count only the first N steps; the discount is then 1 by default.")] = (
        None
    )
    features: Annotated[
        str, typer.Option(metavar="KIND", help="auto, tabular, learned, linear, tiles, fourier or rbf.")
    ] = "auto"
    solver: Annotated[
        str, typer.Option(metavar="NAME", help="auto, batch (exact) or stream (by steps, for the largest fits).")
    ] = "auto"
    shrinkage: Annotated[
        Any, number_option("Pull of each action toward its state's value, in observations.", "auto")
    ] = "auto"
    seed: Annotated[int, count_option("The random seed.", low=0)] = 0

    def keywords(self, options: AlgorithmOptions, *, control: bool) -> dict[str, Any]:
        """Those of `evaluate` or `learn`, checked as far as they can be before a long log is read."""
        from untriad.offline.settings import checked

        algorithm = options.algorithm(default_algorithm(self.average_reward, control))
        keywords: dict[str, Any] = vars(self) | {"algorithm": algorithm}
        checked(control, ridge="auto", **{name: each for name, each in keywords.items() if name != "features"})
        return keywords


@dataclass(frozen=True)
class ReportOptions:
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Save the findings as one self-contained page.")
    ] = None
    plot: Annotated[Path | None, plot_option("a figure of the values")] = None
    as_json: Json = False

    def check(self, log: str, out: Path | None = None) -> None:
        """Refuse now what would otherwise fail, or lose a file, after a long fit."""
        if self.report is not None:
            from untriad.reports.page import check_destination

            check_destination(self.report)
        roles = {Path(log).expanduser().resolve(): "log"}
        for role, path in (("plot", self.plot), ("report", self.report), ("model", out)):
            if path is not None and (taken := roles.setdefault(path.expanduser().resolve(), role)) != role:
                raise InputError(f"{path} is also the {taken}. Give the {role} a file of its own.")

    def finish(self, lines: Iterable["Line"], result: Mapping[str, Any], *closing: str, diverged: bool) -> None:
        """Print the `lines` and the `closing` ones, or the `result` as JSON. Exit 1 if a run diverged."""
        if self.as_json:
            print_json({**result, "report": self.report and str(self.report)})
        else:
            for line in lines:
                print_prose(line.text, _STYLES[line.kind], line.indent)
            closing += () if self.report is None else (f"Wrote {self.report}",)
            for text in ("", *closing) if closing else ():
                print_line(text)
        if diverged:
            raise typer.Exit(1)
