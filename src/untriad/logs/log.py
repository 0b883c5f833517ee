"""A log, checked and encoded, that can be passed over many times in bounded memory."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from untriad._base.arrays import Flags, Floats, Indices
from untriad._base.distinct import distinct_rows
from untriad._base.errors import whole
from untriad.features import Column, Schema

_BLOCK_CELLS = 2**21
_IN_MEMORY = 2**25  # bytes of one array, past which it moves to a scratch file


class Chunk(NamedTuple):
    """Consecutive transitions. An episode's last row is terminated or truncated, never both."""

    states: Floats  # n×k, encoded
    actions: NDArray[np.int64]  # places in Log.actions
    rewards: Floats
    next_states: Floats  # n×k; always a valid state, but it means nothing where terminated
    terminated: Flags
    truncated: Flags
    first: Flags  # an episode's first row
    episode: NDArray[np.int64]  # from 0
    mask: Flags | None = None  # n×A; the two masks are both there or both None, and no row of either is empty
    next_mask: Flags | None = None
    policy: Floats | None = None  # n×A
    next_policy: Floats | None = None
    propensities: Floats | None = None  # of the logged action, in (0, 1]


def counted(number: int | np.integer[Any], noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def fingerprints(rows: Floats) -> NDArray[np.uint64]:
    """A number for each row, which equal rows share, and others all but never do."""
    found = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        found ^= np.where(np.isnan(column), np.nan, column + 0.0).view(np.uint64)  # −0 and NaN have several forms
        for _ in range(2):  # whole numbers differ only in their high bits
            found = (found ^ (found >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return found


def block_rows(width: int) -> int:
    """How many rows of `width` numbers to hold at once."""
    return max(256, min(2**17, _BLOCK_CELLS // width))


class Store:
    """Named arrays that grow by rows: in memory while small, and then in files that vanish with the process."""

    def __init__(self) -> None:
        self.n_rows = 0
        self._arrays: dict[str, tuple[Any, np.dtype, tuple[int, ...]]] = {}
        self._lock, self._files = threading.Lock(), ExitStack()
        weakref.finalize(self, self._files.close)

    def append(self, block: Mapping[str, np.ndarray]) -> None:
        for name, array in block.items():
            if name not in self._arrays:
                file = self._files.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY))  # noqa: SIM115
                self._arrays[name] = file, array.dtype, array.shape[1:]
            file, dtype, _ = self._arrays[name]
            file.write(np.ascontiguousarray(array, dtype).reshape(-1).data)
        self.n_rows += len(array)

    def adopt(self, other: "Store", names: Iterable[str]) -> None:
        """Share these arrays of a store with as many rows, without a copy. Its files then close with this one's."""
        self._arrays |= {name: other._arrays[name] for name in names}
        self._files.enter_context(other._files.pop_all())

    @property
    def names(self) -> set[str]:
        return set(self._arrays)

    def blocks(self, rows: int | None = None, *names: str) -> Iterator[dict[str, Any]]:
        """Fresh copies of the arrays in `names`, or of all."""
        chosen = {name: self._arrays[name] for name in names or self._arrays}
        rows = rows or block_rows(sum(int(np.prod(shape)) for _, _, shape in chosen.values()))
        for start in range(0, self.n_rows, rows):
            block = {}
            for name, (file, dtype, shape) in chosen.items():
                array = block[name] = np.empty((min(rows, self.n_rows - start), *shape), dtype)
                with self._lock:
                    file.seek(start * (array.nbytes // len(array)))
                    file.readinto(array.reshape(-1).view(np.uint8))
            yield block

    def pick(self, name: str, places: Indices) -> np.ndarray:
        """The rows of one array at these rising places."""
        parts, start = [], 0
        early = places.max(initial=0) < 2**12
        for block in self.blocks(2**12 if early else None, name):
            stop = start + len(block[name])
            parts.append(block[name][places[slice(*np.searchsorted(places, (start, stop)))] - start])
            if (start := stop) > places.max(initial=-1):
                break
        return np.concatenate(parts)


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Transitions in the order of their episodes, as `read_log` gives them."""

    name: str
    schema: Schema
    actions: tuple[Any, ...]  # the user's labels, sorted
    n_episodes: int
    summary: tuple[str, ...]  # how the file was understood
    warnings: tuple[str, ...]  # what it could not say, and the option that settles it
    _store: Store
    step: str | None = None  # the last column of `schema`, if it is the step, added because episodes end at a fixed one
    _ids: Column | None = None  # the first column as it is stored, if `schema` has it as a quantity

    @property
    def n_rows(self) -> int:
        return self._store.n_rows

    def __repr__(self) -> str:
        return f"Log({self.name!r}, transitions={self.n_rows}, episodes={self.n_episodes}, actions={len(self.actions)})"

    def __str__(self) -> str:
        return "\n".join((*(f"Warning: {line}" for line in self.warnings), *self.summary))

    def as_quantities(self) -> "Log":
        """The same log, with a state of whole numbers as amounts rather than ids, so that features can generalise."""
        first = self.schema.columns[0] if self.schema.columns else None
        return self._with_quantities if first and first.quantity and len(first.labels or ()) > 1 else self

    @cached_property
    def _with_quantities(self) -> "Log":
        """Always the same object, so that what was learned from it can be kept."""
        first, *others = self.schema.columns
        return replace(self, schema=Schema((first.as_quantity(), *others)), _ids=first)

    def suited_to(self, features: Any) -> "Log":
        """Features that generalise, if asked for by name, take whole numbers as amounts."""
        return self.as_quantities() if isinstance(features, str) and features not in ("auto", "tabular") else self

    @property
    def own_schema(self) -> Schema:
        """The states as the user's policies know them: without an added step, and with ids as ids."""
        first, *others = self.schema.columns
        return Schema((self._ids or first, *others[: len(others) - (self.step is not None)]))

    def own_states(self, states: Floats) -> Floats:
        """Encoded states of `schema`, as `own_schema` encodes them."""
        own = states[:, : len(self.own_schema.columns)]
        return own if self._ids is None else self._ids.encode(own[:, 0])[:, None].astype(float)

    def _as_in_schema(self, stored: Floats) -> Floats:
        if self._ids is not None:
            stored[:, 0] = self._ids.amounts(stored[:, 0])
        return stored

    def chunks(self, rows: int | None = None) -> Iterator[Chunk]:
        """One pass, `rows` transitions at a time; by default about 16 MB. An episode may span chunks."""
        for block in self._store.blocks(None if rows is None else whole("rows", rows)):
            block.update({name: self._as_in_schema(block[name]) for name in ("states", "next_states")})
            yield Chunk(**block)

    def sample(self, n: int, seed: int = 0) -> Floats:
        """The encoded states of `n` rows drawn without replacement, or of all rows if there are no more."""
        return self._as_in_schema(self._store.pick("states", self._drawn(n, seed)))

    def decisions(self, n: int, seed: int = 0) -> tuple[Floats, Indices, Flags | None]:
        """The states of `sample`, with the actions that were taken there, and any masks."""
        masks = self._store.pick("mask", self._drawn(n, seed)) if "mask" in self._store.names else None
        return self.sample(n, seed), self._store.pick("actions", self._drawn(n, seed)), masks

    def _drawn(self, n: int, seed: int) -> Indices:
        return np.sort(np.random.default_rng(seed).choice(self.n_rows, min(n, self.n_rows), replace=False))

    def ranges(self) -> Floats:
        """2×m: the least and the greatest of each number in the states that were acted in; 0 if it has only gaps."""
        numeric = self.schema.numeric
        ends = np.full((2, len(numeric)), np.nan)
        for block in self._store.blocks(None, "states") if numeric else ():
            columns = np.ascontiguousarray(self._as_in_schema(block["states"]).T[numeric])
            ends[:] = np.fmin(ends[0], np.fmin.reduce(columns, 1)), np.fmax(ends[1], np.fmax.reduce(columns, 1))
        return np.nan_to_num(ends)

    def distinct_states(self, limit: int) -> Floats | None:
        """Every state that is acted in or bootstrapped from, sorted; None if there are more than `limit`."""
        seen = np.empty((0, len(self.schema.columns)))
        for block in self._store.blocks(None, "states", "next_states", "terminated"):
            states, following = block["states"], block["next_states"]
            new = ~block["terminated"]
            new[:-1] &= (following[:-1] != states[1:]).any(axis=1)
            seen = distinct_rows(np.concatenate((seen, states, following[new])))
            if len(seen) > limit:
                return None
        return self._as_in_schema(seen)
