"""Whether states that can be counted are still better served by features that generalise.

A table and an additive model of the binned columns each predict the rewards and endings of episodes that they have not
seen. Mere ids give the additive model nothing to go on, so they keep the table.
"""

from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from untriad._base.arrays import Flags, Floats
from untriad.features.schema import Column, Schema

Codes = NDArray[np.intp]

_PLENTY = 20  # rows for each state and action, with which a table's noise does not matter
_ROWS = 2**20  # that are compared on
_BINS, _FOLDS, _BLOCKS, _PASSES = 32, 3, 300, 2
_SHRINKAGES, _BIN_SHRINKAGE = (0.1, 3.0, 30.0, 1000.0), 3.0  # in observations
_CLEAR, _WORTHWHILE = 2.5, 0.2  # a lead, in standard errors and as a share of all that the winner explains
_LONG = 50  # steps


class Transitions(Protocol):
    """What the comparison reads of a log's chunk."""

    @property
    def states(self) -> Floats: ...
    @property
    def actions(self) -> NDArray[np.int64]: ...
    @property
    def rewards(self) -> Floats: ...
    @property
    def next_states(self) -> Floats: ...
    @property
    def terminated(self) -> Flags: ...
    @property
    def episode(self) -> NDArray[np.int64]: ...


def could_generalise(schema: Schema, n_states: int, rows_per_action: float) -> bool:
    """Whether the table is sparse, and its states are more than names."""
    related = len(schema.columns) > 1 or any(_amounts(each, np.zeros(0)) is not None for each in schema.columns)
    return related and n_states > _BINS and rows_per_action < _PLENTY * n_states


def generalises(schema: Schema, chunks: Iterable[Transitions], discount: float) -> bool:
    """Whether the additive model is clearly better at the rewards or the endings, and clearly worse at neither."""
    states, actions, rewards, following, ended, episodes = map(np.concatenate, zip(*_leading(chunks), strict=True))
    if _long_chain(schema, states[~ended], following[~ended], 1 - discount * (1 - ended.mean())):
        return False
    count, cells, bins = int(actions.max()) + 1, np.zeros(len(actions), np.intp), []
    for column, encoded in zip(schema.columns, states.T, strict=True):
        codes, amounts = np.unique(encoded, return_inverse=True)[1], _amounts(column, encoded)
        cells = np.unique(cells * (codes.max() + 1) + codes, return_inverse=True)[1]
        bins.append(codes if amounts is None else _binned(amounts))
    many = episodes[-1] >= _BLOCKS // 10  # or else stretches of rows stand in for the episodes
    blocks = episodes % _BLOCKS if many else np.arange(len(actions)) * _BLOCKS // len(actions)
    additive = [(code, _BIN_SHRINKAGE) for each in bins for code in (each, each * count + actions)] * _PASSES
    verdicts = []
    for targets in (rewards, ended.astype(float)):
        if np.ptp(targets) == 0:
            continue
        plain = _held_out_errors(targets - targets.mean(), [(actions, 1e-9)], blocks)
        tables = (_losses(plain, [(cells, each), (cells * count + actions, each)], blocks) for each in _SHRINKAGES)
        table, smooth = min(tables, key=np.sum), _losses(plain, additive, blocks)
        lead, explained = table - smooth, _losses(plain, [], blocks).sum() - min(table.sum(), smooth.sum())
        if abs(lead.sum()) > max(_CLEAR * np.sqrt(lead @ lead), _WORTHWHILE * explained) and explained > 0:
            verdicts.append(lead.sum() > 0)
    return bool(verdicts) and all(verdicts)


def _leading(chunks: Iterable[Transitions]) -> Iterator[tuple[np.ndarray, ...]]:
    rows = 0
    for each in chunks:
        yield each.states, each.actions, each.rewards, each.next_states, each.terminated, each.episode
        if (rows := rows + len(each.rewards)) >= _ROWS:
            return


def _amounts(column: Column, encoded: Floats) -> Floats | None:
    """The column as numbers, with NaN for a gap. None if its labels are not whole numbers."""
    if column.labels is None:
        return encoded
    return column.amounts(encoded) if column.quantity else None


def _long_chain(schema: Schema, states: Floats, following: Floats, margin: float) -> bool:
    """Whether values build up over many small moves. One step then says little of them, and the table stays."""
    slow = []
    for column, here, there in zip(schema.columns, states.T, following.T, strict=True):
        if (amounts := _amounts(column, np.stack([here, there]))) is not None:
            amounts = amounts[:, ~np.isnan(amounts).any(axis=0)]
            # A random walk takes the square of so many steps to cross. Quantiles overlook a ring's seam and resets.
            slow.append(amounts.size > 0 and amounts.var() >= _LONG * np.quantile(np.diff(amounts, axis=0) ** 2, 0.9))
    return margin * _LONG <= 1 and bool(slow) and all(slow)


def _binned(amounts: Floats) -> Codes:
    """Bins that are equally full, and one for the gaps."""
    known = amounts[~np.isnan(amounts)]
    edges = np.quantile(known, np.linspace(0, 1, min(int(np.cbrt(len(known))), _BINS) + 1)[1:]) if len(known) else known
    return np.searchsorted(edges, amounts)


def _held_out_errors(targets: Floats, effects: list[tuple[Codes, float]], blocks: Codes) -> Floats:
    """Folds by rows: what is left of `targets` after each effect's shrunken means over the other folds."""
    seen = blocks % _FOLDS != np.arange(_FOLDS)[:, None]
    errors = np.broadcast_to(targets, seen.shape).copy()
    for codes, shrinkage in effects:
        for left, weights in zip(errors, seen, strict=True):
            left -= (np.bincount(codes, left * weights) / (np.bincount(codes, weights) + shrinkage)).take(codes)
    return errors


def _losses(targets: Floats, effects: list[tuple[Codes, float]], blocks: Codes) -> Floats:
    """The squared errors of each block, in the fold that holds it out."""
    errors = _held_out_errors(targets, effects, blocks)[blocks % _FOLDS, np.arange(len(blocks))]
    return np.asarray(np.bincount(blocks, errors**2), float)
