"""A sweep's figures, with a panel for each problem. A row sums up the runs of one setting."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter

from untriad.plots.canvas import new_figure, printable
from untriad.plots.curves import COLORS, DASHES, learning_curves

T = TypeVar("T")
Rows = list[dict[str, Any]]

_MOST_PANELS = 24
_MOST_TICKS = 30, 12  # labelled rows and columns of a map
_BELOW: dict[str, Any] = {"bbox_to_anchor": (0.5, -0.18), "ncols": 3, "columnspacing": 1.0}
_RANGE = 1e4  # errors this far above the worst algorithm's best leave the picture


def shown(panels: Mapping[str, T]) -> dict[str, T]:
    return dict(islice(panels.items(), _MOST_PANELS))


def curves(panels: Mapping[str, tuple[np.ndarray, dict[str, np.ndarray]]], total: int) -> Figure:
    figure = _figure("Each algorithm's best setting: median, 10th to 90th percentile", total)
    for ax, (steps, runs) in _axes(figure, panels):
        learning_curves(steps, dict(sorted(runs.items())), ax=ax)
    return figure


def sensitivity(panels: Mapping[str, Rows]) -> Figure:
    """From one row for each algorithm and step size."""
    figure = _figure("Mean final error, with its 95% interval. ✕: some runs diverged", len(panels), 4.3)
    for ax, rows in _axes(figure, panels):
        sizes = sorted({row["step_size"] for row in rows} - {None}) or [1.0]
        beside = sizes[-1] * max((sizes[-1] / sizes[0]) ** 0.25, 2)  # where automatic steps are drawn
        names, lines, bests = sorted({row["algorithm"] for row in rows}), [], []
        for index, name in enumerate(names):
            own = sorted((row for row in rows if row["algorithm"] == name), key=lambda row: row["step_size"] or beside)
            x = np.array([row["step_size"] or beside for row in own])
            y = np.array([np.nan if row["diverged"] else row["error"] for row in own])
            low, high = np.array([row["interval"] or [np.nan] * 2 for row in own]).T
            color, given, lost = COLORS[index % len(COLORS)], x != beside, np.isnan(y)
            lines += ax.plot(x[given], y[given], "o", color=color, markersize=4, linestyle=DASHES[index % len(DASHES)])
            ax.plot(x[~given], y[~given], "D", color=color, markersize=5)
            ax.vlines(x[~lost], low[~lost], high[~lost], color=color, alpha=0.6)
            heights = np.full(lost.sum(), 0.98 - 0.035 * index)
            ax.plot(x[lost], heights, "X", color=color, markersize=7, transform=ax.get_xaxis_transform())
            bests += sorted(y[y > 0])[:1]
        ax.set(xscale="log", yscale="log", xlabel="step size", ylabel="error")
        highest = max((row["error"] for row in rows if not row["diverged"]), default=1.0)
        bottom, top = (min(bests), min(highest, _RANGE * max(bests))) if bests else (0.1, 1.0)
        room = max(top / bottom, 2.0)
        ax.set_ylim(bottom / room**0.08, top * room ** (0.08 + 0.045 * len(names)))
        ticks = {size: f"{size:.3g}" for size in _thinned(sizes, 7) if any(row["step_size"] for row in rows)}
        if any(row["step_size"] is None for row in rows):
            ticks[beside] = "auto"
        ax.set_xticks(list(ticks), list(ticks.values()))
        ax.set_xlim(sizes[0] / 1.5, max(*ticks, sizes[-1]) * 1.5)
        ax.xaxis.set_minor_formatter(NullFormatter())
        legend = ax.legend(lines, names, fontsize="small", frameon=False, loc="upper center", **_BELOW)
        for text in legend.get_texts():
            text.set_parse_math(False)
        ax.grid(alpha=0.25)
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def divergence(panels: Mapping[str, Rows]) -> Figure:
    tallest = max(len({(row["algorithm"], row["ridge"]) for row in rows}) for rows in shown(panels).values())
    height = max(1.4 + 0.2 * min(tallest, _MOST_TICKS[0]), 3.0)
    figure = _figure("Where runs diverge, over all other options", len(panels), height)
    for ax, rows in _axes(figure, panels):
        cells = [((row["algorithm"], _last(row["ridge"])), _last(row["step_size"])) for row in rows]
        down, across = ({key: i for i, key in enumerate(sorted(set(keys)))} for keys in zip(*cells, strict=True))
        counts = np.zeros((2, len(down), len(across)))
        for row, (line, size) in zip(rows, cells, strict=True):
            counts[:, down[line], across[size]] += row["diverged"], row["runs"]
        shares = np.divide(counts[0], counts[1], out=np.full(counts.shape[1:], np.nan), where=counts[1] > 0)
        colors = colormaps["OrRd"].with_extremes(bad="lightgrey")
        image = ax.imshow(shares, cmap=colors, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
        lines, sizes = _thinned(list(down), _MOST_TICKS[0]), _thinned(list(across), _MOST_TICKS[1])
        labels = [f"{name}, ridge {_word(ridge)}" for name, ridge in lines]
        ax.set_yticks([down[line] for line in lines], labels, fontsize="small", parse_math=False)
        ax.set_xticks([across[size] for size in sizes], map(_word, sizes), fontsize="small", rotation=45)
        ax.set_xlabel("step size")
    label = "diverged (grey: not run)"
    figure.colorbar(image, ax=figure.axes, label=label, format=PercentFormatter(1), aspect=15 * _grid(len(panels))[0])
    return figure


def _last(value: float | None) -> float:
    """An automatic value sorts after the numbers."""
    return math.inf if value is None else value


def _word(value: float) -> str:
    return "auto" if value == math.inf else f"{value:.3g}"


def _thinned(items: list[T], most: int) -> list[T]:
    return items[:: -math.ceil(len(items) / most)][::-1]


def _grid(panels: int) -> tuple[int, int]:
    count = min(panels, _MOST_PANELS)
    columns = 2 if count == 4 else min(count, 3)
    return math.ceil(count / columns), columns


def _figure(title: str, panels: int, height: float = 3.8) -> Figure:
    rows, columns = _grid(panels)
    figure = new_figure(1.8 + 5.2 * columns, 0.4 + height * rows)
    figure.suptitle(title + (f" (the first {_MOST_PANELS} of {panels:,} problems)" if panels > _MOST_PANELS else ""))
    return figure


def _axes(figure: Figure, panels: Mapping[str, T]) -> Iterator[tuple[Axes, T]]:
    for place, (title, content) in enumerate(shown(panels).items(), 1):
        ax = figure.add_subplot(*_grid(len(panels)), place)
        ax.set_title(printable(title), fontsize="medium", pad=10, parse_math=False)
        yield ax, content
