"""A log as batches of rows that refer to states, each with its features and allowed actions.

Countable states share one `States`, so that features and policies are worked out once for each.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from untriad._base.arrays import Flags, Floats, Matrix
from untriad._base.distinct import RowIndex
from untriad.features import FeatureMap
from untriad.logs import Chunk, Log
from untriad.offline.influence import Groups
from untriad.offline.task import Task
from untriad.solvers.chains import Mixing

Numbers = NDArray[np.int32]

_THIN = 12  # entries in a sparse row, up to which the factors of Σφφᵀ stay sparse too
_FEW_FEATURES = 100
_CHUNK_BYTES = 2**25
_COUNTED_ROWS = 2**17  # in a chunk of countable states


@dataclass(frozen=True, eq=False)
class States:
    encoded: Floats  # m×k
    features: Matrix  # m×(p + 1): φ(s), then 1
    allowed: Flags | None  # m×A
    policy: Floats | None  # m×A: the log's policy column, if that is to be valued
    starts: Floats  # m: the episodes that begin here

    @cached_property
    def transposed(self) -> Matrix:
        """SciPy takes longer to transpose a small matrix than to multiply by it."""
        return self.features.T

    @cached_property
    def begun(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.starts > 0)


@dataclass(frozen=True, eq=False)
class Batch:
    states: States
    at: Numbers
    actions: Numbers
    rewards: Floats
    to: Numbers  # `at`, where the episode ends
    going: Flags
    first: Flags
    group: NDArray[np.int16]  # groups are nearly independent: sets of episodes, or blocks of a long one
    propensities: Floats | None = None

    def only(self, kept: Flags) -> "Batch":
        rows = np.flatnonzero(kept)
        columns: list[Any] = [each.take(rows) if isinstance(each, np.ndarray) else each for each in vars(self).values()]
        return Batch(*columns)


@dataclass(frozen=True, eq=False)
class _Table:
    """States as the log has them."""

    encoded: Floats
    allowed: Flags | None
    policy: Floats | None

    def __getitem__(self, rows: np.ndarray) -> "_Table":
        return _Table(*(None if each is None else each.take(rows, 0) for each in self.columns))  # type: ignore[arg-type]

    @property
    def columns(self) -> tuple[np.ndarray | None, ...]:
        return self.encoded, self.allowed, self.policy

    @staticmethod
    def joined(tables: list["_Table"]) -> "_Table":
        stacks = zip(*(table.columns for table in tables), strict=True)
        return _Table(*(None if each[0] is None else np.concatenate(each) for each in stacks))  # type: ignore[arg-type]


class Dataset:
    """A random `share` of the log's groups. It is `held` in memory, or read again for every pass.

    With `column`, its states have the log's policy column.
    """

    def __init__(self, log: Log, features: FeatureMap, column: bool, task: Task, tabular: bool, seed: int) -> None:
        self.log, self.features, self._column, self.task = log, features, column, task
        self.n_actions, self.tabular, self.countable = len(log.actions), tabular, tabular
        probe = features.transform(log.sample(2000, seed))
        self.dense = isinstance(probe, np.ndarray)
        squares, used = (probe * probe).sum(axis=0), (probe != 0).sum(axis=0)
        typical = squares.sum() / max(used.sum(), 1) or 1.0
        self.sizes: Floats = np.where(squares > 0, squares / np.maximum(used, 1), typical)  # of φ², where it is not 0
        self.entries = features.size if self.dense else 1 + int(used.sum()) // probe.shape[0]  # in a row
        self.thin = not self.dense and self.entries <= _THIN and features.size > _FEW_FEATURES
        self.usage = used  # of each feature, in the probe
        self.leading: NDArray[np.intp] | None = None  # the only features that are fitted, the constant last
        self.row_bytes = 12 * self.entries + 8 * len(log.schema.columns) + 40 * self.n_actions + 64
        self._groups = Groups(log, task, seed)
        self.n_groups, self.by_episode = self._groups.count, self._groups.by_episode
        self._held: list[Batch] | None = None
        self.share, self.mixing = 1.0, Mixing()

    @property
    def held(self) -> bool:
        return self._held is not None

    def hold(self, share: float = 1.0) -> None:
        """Keep that share of the groups in memory, and from now on nothing else."""
        self.n_groups = max(round(share * self.n_groups), 1)
        self.share = self.n_groups / self._groups.count
        self._held = self._counted() if self.countable else list(self._listed())

    def narrow(self, count: int) -> None:
        """Fit only the features that are used most."""
        self.leading = np.append(np.sort(np.argsort(-self.usage, kind="stable")[:count]), self.features.size)

    def batches(self) -> Iterator[Batch]:
        return self._listed() if self._held is None else iter(self._held)

    def _steps(self, rows: int) -> Iterator[tuple[_Table, Batch]]:
        """Each chunk's states, followed by the next states that are not the next row's. The batch has no states yet."""
        done, start = 0, None
        for chunk in self.log.chunks(rows=rows):
            here, there = self._tables(chunk)
            count = len(chunk.rewards)
            at, going = np.arange(count, dtype=np.int32), ~chunk.terminated
            follows = np.append(np.ones(count - 1, bool), False)
            for mine, theirs in zip(here.columns, there.columns, strict=True):
                if mine is not None and theirs is not None:
                    follows[np.flatnonzero(mine[1:] != theirs[:-1]) // max(mine.shape[1], 1)] = False
            others = np.flatnonzero(going & ~follows)
            to = at + going
            to[others] = count + np.arange(len(others))
            start = here[np.zeros(1, np.intp)] if start is None else start
            if self.task.average:  # an ending leads to the next start; that of a chunk's last row, to the log's first
                to[~going] += 1
                to[-1] += 0 if going[-1] else len(others)
                going = np.ones(count, bool)
            group, done = self._groups.of(chunk, done), done + count
            actions = chunk.actions.astype(np.int32)
            batch = Batch(None, at, actions, chunk.rewards, to, going, chunk.first, group, chunk.propensities)  # type: ignore[arg-type]
            yield _Table.joined([here, there[others], start]), batch

    def _tables(self, chunk: Chunk) -> tuple[_Table, _Table]:
        return (
            _Table(chunk.states, chunk.mask, chunk.policy if self._column else None),
            _Table(chunk.next_states, chunk.next_mask, chunk.next_policy if self._column else None),
        )

    def _listed(self) -> Iterator[Batch]:
        for table, batch in self._steps(max(_CHUNK_BYTES // self.row_bytes, 256)):
            # Blocks may leave out the log's few starts, which every fold needs.
            starts = np.bincount(batch.at[batch.first], minlength=len(table.encoded)).astype(float)
            if self.n_groups < self._groups.count:
                batch = batch.only(batch.group < self.n_groups)
            needed = np.zeros(len(starts), bool) if self.by_episode else starts > 0
            needed[batch.at] = needed[batch.to] = True
            if needed.any():
                numbers = np.cumsum(needed, dtype=np.int32) - 1
                states = self._states_of(table[np.flatnonzero(needed)], starts[needed])
                yield replace(batch, states=states, at=numbers.take(batch.at), to=numbers.take(batch.to))

    def _counted(self) -> list[Batch]:
        index, found, batches = None, [], []
        count, chances = 0, np.zeros((0, self.n_actions))
        for table, batch in self._steps(min(_COUNTED_ROWS, _CHUNK_BYTES // (8 * self.n_actions))):
            keys = table.encoded if table.allowed is None else np.hstack([table.encoded, np.packbits(table.allowed, 1)])
            index = index or RowIndex(keys.shape[1])
            numbers, new = index.add(keys)
            found.append(table[new])
            count += len(new)
            if table.policy is not None:  # a column may differ between the rows of one state, so it is averaged
                chances = np.pad(chances, ((0, len(new)), (0, 0)))
                chances += np.column_stack([np.bincount(numbers, each, count) for each in table.policy.T])
            batches.append(replace(batch, at=numbers.take(batch.at), to=numbers.take(batch.to)))
        table = _Table.joined(found)
        if table.policy is not None:
            table = replace(table, policy=chances / np.maximum(chances.sum(axis=1, keepdims=True), 1e-300))
        starts = np.zeros(count)
        for batch in batches:
            starts += np.bincount(batch.at[batch.first], minlength=count)
        states = self._states_of(table, starts)
        return [replace(batch, states=states) for batch in batches]

    def _states_of(self, table: _Table, starts: Floats) -> States:
        return States(table.encoded, self.features.with_constant(table.encoded), table.allowed, table.policy, starts)
