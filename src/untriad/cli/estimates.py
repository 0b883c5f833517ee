"""What `evaluate` and `learn` share: their options, and how an estimate is shown."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from untriad._base.status import Status
from untriad.algorithms.named import default_algorithm
from untriad.cli.options import AlgorithmOptions, Json, count_option, number_option, plot_option
from untriad.cli.output import print_json, print_line

if TYPE_CHECKING:
    from untriad.offline.result import Estimate

_STYLES = {"failure": "bold red", "caution": "bold yellow", "answer": "bold", "heading": "bold", "plain": ""}


@dataclass(frozen=True)
class FitOptions:
    discount: Annotated[Any, number_option("Discount of future rewards, from 0 to 1.")] = None
    average_reward: Annotated[
        bool, typer.Option("--average-reward", help="Value the reward per step, instead of a discounted return.")
    ] = False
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
        checked(control, self.discount, self.average_reward, self.solver, algorithm, "auto", self.shrinkage, self.seed)
        return vars(self) | {"algorithm": algorithm}


@dataclass(frozen=True)
class ReportOptions:
    plot: Annotated[Path | None, plot_option("the value and the coverage")] = None
    as_json: Json = False

    def draw(self, estimate: "Estimate") -> None:
        if self.plot is not None:
            estimate.plot(self.plot)

    def finish(self, estimate: "Estimate", *closing: str, **more: Any) -> None:
        """Print the report with its `closing` lines, or the JSON with `more` keys. Exit 1 if the run diverged."""
        from untriad.offline.result import lines

        if self.as_json:
            print_json(estimate.to_dict() | more)
        else:
            for line in lines(estimate):
                print_line(line.text, _STYLES[line.kind])
            for text in closing:
                print_line(text)
        if estimate.status == Status.DIVERGED:
            raise typer.Exit(1)
