"""A log's start states, divided by one of their columns."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from untriad._base.arrays import Flags, Floats
from untriad._base.errors import InputError, unknown
from untriad.logs import Log

Starts = Callable[[Floats], Flags]  # which of some encoded states are a segment's

_MOST = 20  # segments; the rarest labels share the last
_FEW_NUMBERS, _RANGES = 8, 4


class Division(NamedTuple):
    label: Any  # the user's own, or a range of numbers in words
    share: float  # of the episodes
    starts: Starts


def column_of(log: Log, name: Any) -> int:
    """The place of a state column, which may be named without its prefix and in any letter case."""
    if not isinstance(name, str):
        raise InputError(f"by must be the name of one of the state's columns, not {name!r:.60}.")
    names = log.schema.names
    for spelt in (names, [each.casefold() for each in names]):
        for wanted in (name, name.casefold(), f"state_{name.casefold()}"):
            if wanted in spelt:
                return list(spelt).index(wanted)
    error = unknown("state column for --by", name, [each.removeprefix("state_") for each in names[:50]])
    raise InputError(f"{error} A column of the log counts once --state names it.")


def divisions(log: Log, place: int) -> list[Division]:
    """Each label or number where there are few, and otherwise the quarters of a number's range. Gaps stand apart."""
    column = log.schema.columns[place]
    values = np.concatenate([chunk.states[chunk.first, place] for chunk in log.chunks()])
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    tests: list[tuple[Any, Callable[[Floats], Flags]]] = []
    if column.labels is not None or len(distinct) <= _FEW_NUMBERS:
        named = np.sort(distinct[np.argsort(-counts, kind="stable")[: _MOST - (len(distinct) > _MOST)]])
        labels = [
            int(each) if isinstance(each, float) and each.is_integer() else each
            for each in column.decode(named).tolist()
        ]
        tests += [(label, partial(np.equal, each)) for label, each in zip(labels, named, strict=True)]
        others = "all others"
        while others in labels:
            others = f"({others})"
        tests.append((others, lambda some: ~np.isin(some, named) & ~np.isnan(some)))
    else:
        cuts = np.quantile(distinct, np.arange(1, _RANGES) / _RANGES, weights=counts, method="inverted_cdf")
        cuts = np.unique(np.maximum(cuts, distinct[1]))  # nothing lies below the least, however common it is
        for low, high in pairwise([-np.inf, *_short(cuts, distinct[0]), np.inf]):
            label = (
                f"below {high:.12g}"
                if low == -np.inf
                else f"{low:.12g} or more"
                if high == np.inf
                else f"{low:.12g} to {high:.12g}"
            )
            tests.append((label, partial(_between, low, high)))
    tests.append((None, np.isnan))
    found = (Division(label, float(test(values).mean()), partial(_in_column, test, place)) for label, test in tests)
    return [each for each in found if each.share > 0]


def _short(cuts: Floats, least: float) -> list[float]:
    """The cuts, each to as few digits as keep it well apart from its neighbours and from the `least` value."""
    gaps = np.diff(cuts, prepend=least, append=np.inf)
    digits = 1 - np.floor(np.log10(np.minimum(gaps[:-1], gaps[1:]))).astype(int)
    return [round(cut, places) + 0.0 for cut, places in zip(cuts.tolist(), digits.tolist(), strict=True)]


def _between(low: float, high: float, values: Floats) -> Flags:
    return (low <= values) & (values < high)


def _in_column(test: Callable[[Floats], Flags], place: int, states: Floats) -> Flags:
    return test(states[:, place])
