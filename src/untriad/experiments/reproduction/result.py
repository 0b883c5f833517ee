"""A figure together with its numbers."""

import csv
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from untriad._base.files import replacing
from untriad.plots import canvas

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Reproduction:
    """`summary` has a row for each setting that was run, and `curves` one for each point that is drawn."""

    title: str
    figure: Figure
    summary: Rows = field(repr=False)
    curves: Rows = field(repr=False)
    files: tuple[Path, ...] = ()

    def save(self, folder: Path, name: str) -> Self:
        """Write the figure and both tables, and return a copy that lists the files."""
        image, summary, curves = (folder / f"{name}{ending}" for ending in (".png", ".csv", "-curves.csv"))
        canvas.save(self.figure, image)
        _write_csv(self.summary, summary)
        _write_csv(self.curves, curves)
        return replace(self, files=(image, summary, curves))

    def to_dict(self) -> dict[str, Any]:
        return {"title": self.title, "summary": self.summary, "files": [str(path) for path in self.files]}


def titled(figure: Figure, title: str, caption: str) -> Figure:
    figure.suptitle(title, fontweight="bold")
    figure.supxlabel(caption, fontsize="small")
    return figure


def finish(ax: Axes, title: str, xlabel: str, ylabel: str) -> None:
    """Label a panel of plain curves."""
    ax.set(title=title, xlabel=xlabel, ylabel=ylabel)
    ax.legend(fontsize="small", edgecolor="none")
    ax.margins(x=0)
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)


def _write_csv(rows: Rows, path: Path) -> None:
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
