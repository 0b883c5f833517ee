"""Writing a run's steps as a log, without holding them."""

import csv
import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from untriad._base.errors import InputError
from untriad._base.files import replacing
from untriad.logs.database import connect, copy_to, format_of, literal
from untriad.online.training.checkpoints import START_OVER
from untriad.online.training.spaces import Actions, Observations
from untriad.online.training.stepping import Step


class Recorder:
    """Rows grow in a CSV file beside `path`, of which the first `size` bytes count. `finish` makes it the log."""

    def __init__(self, path: Path, observations: Observations, actions: Actions) -> None:
        self._format = format_of(path)
        self.path, self.size, self.masked = path, 0, False
        self.partial = path.with_name(f"{path.name}.partial.csv")
        self._observations, self._actions = observations, actions

    def resume(self, size: int, masked: bool) -> None:
        self.size, self.masked = size, masked
        if not (self.partial.is_file() and self.partial.stat().st_size >= size):
            raise InputError(f"The log so far, {self.partial}, is missing or cut short. {START_OVER}")

    def write(self, history: list[Step]) -> None:
        episodes, steps, states, actions, rewards, nexts, terminated, truncated, *masks = zip(*history, strict=True)
        self.masked |= not self.size and any(mask is not None for mask in masks[0])
        labels, everything = self._actions.labels, np.ones(len(self._actions.labels), bool)
        columns = [episodes, steps, *self._columns(states), [labels[action] for action in actions], rewards]
        columns += [*self._columns(nexts), *np.array([terminated, truncated], int).tolist()]
        for given in masks if self.masked else ():
            columns += np.array([everything if mask is None else mask for mask in given], int).T.tolist()
        with self._writing(), self.partial.open("a", newline="", encoding="utf-8") as stream:
            stream.truncate(self.size)
            writer = csv.writer(stream, lineterminator="\n")
            if not self.size:
                writer.writerow(self._types())
            writer.writerows(zip(*columns, strict=True))
            stream.flush()
            self.size = os.fstat(stream.fileno()).st_size

    def sync(self) -> None:
        """Put the rows on the disk, before a checkpoint counts on them."""
        with self._writing(), self.partial.open("rb+") as stream:
            os.fsync(stream.fileno())

    def finish(self) -> None:
        types = ", ".join(f"{literal(name)}: '{kind}'" for name, kind in self._types().items())
        source = f"read_csv({literal(glob.escape(str(self.partial.absolute())))}, header = true, columns = {{{types}}})"
        with replacing(self.path) as scratch, connect() as connection:
            copy_to(connection, f"FROM {source}", scratch, self._format)

    def _columns(self, states: tuple[np.ndarray, ...]) -> list[list[float]]:
        table, categories = np.array(states) + self._observations.offsets, self._observations.schema.categories
        return [(column.astype(int) if j in categories else column).tolist() for j, column in enumerate(table.T)]

    def _types(self) -> dict[str, str]:
        columns = self._observations.schema.columns
        states = {column.name: "DOUBLE" if column.labels is None else "BIGINT" for column in columns}
        places = range(len(self._actions.labels) * self.masked)
        return {
            **{"episode": "BIGINT", "step": "BIGINT", **states, "action": "BIGINT", "reward": "DOUBLE"},
            **{f"next_{name}": kind for name, kind in states.items()},
            **{"terminated": "BOOLEAN", "truncated": "BOOLEAN"},
            **{f"{name}_{place}": "TINYINT" for name in ("mask", "next_mask") for place in places},
        }

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            self.partial.parent.mkdir(parents=True, exist_ok=True)
            yield
        except OSError as error:
            raise InputError(f"Cannot write {self.partial}: {error.strerror or error}.") from error
