"""An estimate beside the logged policy's value, and how far the log covers each action."""

import math
import os
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from untriad.plots.canvas import new_figure, printable, save

Estimate = Any  # that of `offline`, which draws itself through this file

_POLICY, _TROUBLE, _LOGGED = "#0072b2", "#d55e00", "#888888"
_MOST_ACTIONS = 12


def plot_estimate(estimate: Estimate, path: str | os.PathLike[str] | None = None) -> Figure:
    """The title holds the gravest caution, so that the figure cannot be passed on without it."""
    figure = new_figure(9.5, 4.4)
    left, right = figure.subplots(1, 2)
    _value(left, estimate)
    _coverage(right, estimate)
    if estimate.cautions:
        figure.suptitle(
            textwrap.fill(printable(estimate.cautions[0]), 120), color=_TROUBLE, fontsize="medium", parse_math=False
        )
    if path is not None:
        save(figure, Path(path))
    return figure


def _value(ax: Axes, estimate: Estimate) -> None:
    low, high = estimate.interval
    replicates = estimate.replicates[np.isfinite(estimate.replicates)]
    if replicates.size and np.ptp(replicates) > 1e-9 * np.abs(replicates).max():
        counts, edges = np.histogram(replicates, 30)
        ax.stairs(counts / counts.max(), edges, fill=True, color=_POLICY, alpha=0.25, label="under resampling")
    if math.isfinite(estimate.value):
        ax.plot([low, high], [0.3, 0.3], "|-", color=_POLICY, markersize=12, label="95% interval")
        ax.plot(estimate.value, 0.3, "o", color=_POLICY, label=f"value: {estimate.value:.4g}")
    ax.axvline(
        estimate.logged_value, color=_LOGGED, linestyle="--", label=f"logged policy: {estimate.logged_value:.4g}"
    )
    ax.set(ylim=(0, 1.35), yticks=[], xlabel=_unit(estimate))
    ax.locator_params("x", nbins=5)
    ax.set_title(f"Policy: {_short(estimate.policy, 40)}", parse_math=False)
    ax.legend(loc="upper center", ncols=2, fontsize="small", framealpha=1, edgecolor="none")


def _unit(estimate: Estimate) -> str:
    return "reward per step" if estimate.discount is None else f"return at discount {estimate.discount:.10g}"


def _coverage(ax: Axes, estimate: Estimate) -> None:
    shares = np.nan_to_num([(each.logged, each.policy, each.uncovered) for each in estimate.actions])
    kept = np.sort(np.argsort(-shares.sum(axis=1), kind="stable")[:_MOST_ACTIONS])
    (logged, policy, uncovered), places = shares[kept].T, np.arange(len(kept))
    ax.barh(places - 0.2, logged, 0.4, color=_LOGGED, label="logged")
    ax.barh(places + 0.2, policy - uncovered, 0.4, color=_POLICY, label="policy")
    ax.barh(places + 0.2, uncovered, 0.4, left=policy - uncovered, color=_TROUBLE, label="not covered")
    ax.set_yticks(places, [_short(estimate.actions[each].action, 20) for each in kept], parse_math=False)
    ax.set(ylim=(1.15 * len(kept) - 0.4, -0.6), xlim=(0, 1.05 * shares.max()), xlabel="share of decisions")
    ax.locator_params("x", nbins=5)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_title("Actions" if len(kept) == len(shares) else f"The {len(kept)} commonest of {len(shares):,} actions")
    ax.legend(loc="lower center", ncols=3, fontsize="small", frameon=False)


def _short(label: object, length: int) -> str:
    text = printable(str(label)).replace("\n", " ")
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"
