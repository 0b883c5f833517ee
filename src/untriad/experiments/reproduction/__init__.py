"""The paper's experiments, as figures with their numbers."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from untriad._base.errors import InputError, unknown
from untriad._base.interrupts import Progress
from untriad.experiments.reproduction import exact, sampled
from untriad.experiments.reproduction.result import Reproduction

__all__ = ["FIGURES", "Reproduction", "reproduce"]

# Each function takes a callback for the share of its work that is done.
FIGURES: Mapping[str, Callable[[Callable[[float], None]], Reproduction]] = {
    "baird": sampled.as_published,
    "baird-ridge": sampled.by_the_equations,
    "baird-stability": exact.baird_stability,
    "kolter": exact.kolter_errors,
    "projections": exact.one_against_two,
    "differential-divergence": sampled.divergence,
    "access-control": sampled.access_control,
    "gradient-q-learning": sampled.changing_behavior,
}


def reproduce(
    figure: str | None = None,
    out: str | os.PathLike[str] = "figures",
    *,
    progress: Progress | None = None,
) -> dict[str, Reproduction]:
    """Run the experiments behind one of `FIGURES`, or all, and return the results by name.

    Writes `NAME.png`, `NAME.csv` (the final numbers) and `NAME-curves.csv` (what is drawn) into the folder `out`.
    `progress(done, total)` counts figures, in fractions.
    """
    if figure is not None and figure not in FIGURES:
        raise unknown("figure", figure, FIGURES)
    names = list(FIGURES) if figure is None else [figure]
    folder = Path(out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use {folder} as a folder: {error.strerror}.") from error

    def report(finished: int, share: float) -> None:
        if progress is not None:
            progress(finished + share, len(names))

    return {name: FIGURES[name](partial(report, index)).save(folder, name) for index, name in enumerate(names)}
