"""`untriad reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

import untriad
from untriad.cli.options import Json
from untriad.cli.output import print_json, print_line, print_table, progress_bar

_FIGURES = (
    "baird, baird-ridge, baird-stability, kolter, projections, differential-divergence, access-control or "
    "gradient-q-learning (default: all)."
)


def reproduce(
    figure: Annotated[str | None, typer.Argument(metavar="FIGURE", help=_FIGURES)] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder to write to.")] = Path("figures"),
    as_json: Json = False,
) -> None:
    """Rerun the paper's experiments and draw their figures.

    Each figure is a PNG file, with its final numbers and its curves beside it as CSV.

    \b
    Example:
      untriad reproduce baird --out figures
    """
    with progress_bar("Reproducing") as progress:
        results = untriad.reproduce(figure, out=out, progress=progress)
    if as_json:
        print_json({"figures": {name: result.to_dict() for name, result in results.items()}})
        return
    for result in results.values():
        print_line(result.title, "bold")
        print_line()
        print_table(result.summary)
        print_line()
    for result in results.values():
        for path in result.files:
            print_line(f"Wrote {path}")
