"""Error and stability against the ridge."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from untriad.plots.canvas import new_figure, printable

_CURVE, _UNSTABLE, _USED = "#0072b2", "#d55e00", "#009e73"


def against_ridge(
    ridges: NDArray[np.float64],
    errors: NDArray[np.float64],
    margins: NDArray[np.float64],
    unstable: Sequence[tuple[float, float]],
    *,
    used: float,
    title: str,
) -> Figure:
    """Two panels over positive, rising `ridges`. A `used` ridge of 0 is marked on the left edge."""
    figure = new_figure(7.0, 5.2)
    upper, lower = figure.subplots(2, sharex=True)
    upper.plot(ridges, errors, color=_CURVE, linewidth=1.8)
    finite = errors[np.isfinite(errors)]
    if finite.size and 0 < 30 * finite.min() < finite.max():
        upper.set_yscale("log")
    else:
        upper.set_ylim(bottom=None if not finite.any() else 0)
    lower.plot(ridges, margins, color=_CURVE, linewidth=1.8)
    lower.axhline(0, color="black", linewidth=0.8)
    # Margins span decades on both sides of 0.
    sizes = np.abs(margins[np.isfinite(margins) & (margins != 0)])
    if sizes.size and sizes.max() > 30 * (small := np.quantile(sizes, 0.2)):
        lower.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(max(small, sizes.max() / 1e4))))
    for ax in (upper, lower):
        for index, (low, high) in enumerate(unstable):
            edges = np.clip([low, high], ridges[0], ridges[-1])
            ax.axvspan(*edges, color=_UNSTABLE, alpha=0.18, linewidth=0, label=None if index else "unstable")
        ax.axvline(max(used, ridges[0]), color=_USED, linestyle="--", clip_on=False, label=f"ridge used: {used:.3g}")
        ax.grid(alpha=0.25)
        ax.spines[["top", "right"]].set_visible(False)
    upper.set_title(printable(title), pad=10, parse_math=False)
    upper.set_ylabel("error of the fixed point")
    upper.legend(fontsize="small", framealpha=0.85, edgecolor="none")
    lower.set(xscale="log", xlim=(ridges[0], ridges[-1]), xlabel="ridge", ylabel="margin (stable above 0)")
    return figure
