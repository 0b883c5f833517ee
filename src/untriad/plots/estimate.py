"""Estimates beside the logged policy's value, and how far the log covers each action."""

import math
import os
import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from untriad.plots.canvas import new_figure, printable, save
from untriad.reports.findings import Findings
from untriad.reports.wording import Estimate, quantity

_POLICY, _TROUBLE, _LOGGED = "#0072b2", "#d55e00", "#888888"
_MOST_ACTIONS = 12


def plot_estimate(estimate: Estimate, path: str | os.PathLike[str] | None = None) -> Figure:
    figure = new_figure(9.5, 4.4)
    left, right = figure.subplots(1, 2)
    _value(left, estimate)
    _coverage(right, estimate)
    return _finished(figure, estimate.cautions, path)


def plot_findings(findings: Findings, path: str | os.PathLike[str] | None = None) -> Figure:
    figure, names = new_figure(9.5, 2 + 0.3 * len(findings.estimates)), findings.ranked
    left, right = figure.subplots(1, 2, sharey=True)
    for ax, found, reference, label in (
        (left, findings.estimates, findings.common.logged_value, quantity(findings.common)),
        (right, findings.gains, 0, "gain over the logged policy"),
    ):
        ax.axvline(reference, color=_LOGGED, linestyle="--")
        for place, name in enumerate(names):
            ax.plot(found[name].interval, [place, place], color=_POLICY)
            ax.plot(found[name].value, place, "o", color=_POLICY)
        ax.set(xlabel=f"{label}\nwith 95% intervals", ylim=(max(len(names), 1) - 0.4, -0.6))
    left.set_yticks(range(len(names)), [_short(name, 30) for name in names], parse_math=False)
    return _finished(figure, findings.cautions(), path)


def _finished(figure: Figure, cautions: Sequence[str], path: str | os.PathLike[str] | None) -> Figure:
    """The title holds the gravest caution, so that the figure cannot be passed on without it."""
    if cautions:
        figure.suptitle(textwrap.fill(printable(cautions[0]), 120), color=_TROUBLE, fontsize="medium", parse_math=False)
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
    ax.set(ylim=(0, 1.35), yticks=[], xlabel=quantity(estimate))
    ax.locator_params("x", nbins=5)
    ax.set_title(f"Policy: {_short(estimate.policy, 40)}", parse_math=False)
    ax.legend(loc="upper center", ncols=2, fontsize="small", framealpha=1, edgecolor="none")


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
