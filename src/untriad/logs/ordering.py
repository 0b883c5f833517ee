"""Putting the table `steps` in the order of its episodes. A column that is only named like a time must earn it."""

import re
from typing import NamedTuple

import numpy as np

from untriad._base.errors import InputError
from untriad.logs.cells import Cells, refuse_words
from untriad.logs.roles import is_named
from untriad.logs.tables import Table
from untriad.logs.times import AmbiguousDatesError, read_times

_ROWS, _COLUMNS = 5000, 8  # on which two orders are compared
_FEWEST_PAIRS, _CLEARLY = 100, 0.9


class Misfit(NamedTuple):
    """How badly an order of the rows suits the other columns."""

    contradictions: int  # end flags inside episodes, and next states that the next row does not have
    disorder: float  # how little a row says about the state of the next one


class Ordering:
    """Sorts `steps` if it needs it. `boundary` is SQL that is true where a row starts an episode.

    A time column that is not used is removed from `cells`.
    """

    def __init__(self, table: Table, cells: dict[str, list[Cells]], named: bool, date_order: str | None) -> None:
        self.table, self.cells, self.named = table, cells, named
        self.episodes = "episode" in cells
        self.ended = " OR ".join(f"{role}_0 = 1" for role in ("terminated", "truncated", "last") if role in cells)
        self.boundary = "coalesce(episode_0 <> lag(episode_0) OVER (), false)" if self.episodes else "false"
        if "time" in cells:
            (self.time,) = cells["time"]
            self.name = self.time.field.name
            # Logs often have a duration called time, or a measurement called t.
            dated = re.search(r"\d[-/.]\d+[-/.]\d|\d [A-Za-z]{3,} \d", str(table.sample([self.time.field])[0][0]))
            vague = is_named(self.time.field, "time" if self.time.whole else "time t steps")
            self.doubtful = vague and not named and not dated
            self._read_times(date_order)
        if "time" not in cells:
            if self.episodes:
                self._sort("episode_0")
        elif self.episodes:
            self._order_episodes()
        else:
            self._order_stream()

    def _read_times(self, date_order: str | None) -> None:
        table, time = self.table, self.time
        try:
            if not time.full and (
                row := table.one("SELECT min(place) FROM steps WHERE time_0 IS NULL AND NOT idle")[0]
            ):
                refuse_words(table, time, None if time.numbers else time.text)
                raise table.error(row, self.name, "the time is missing.")
            if table.one("SELECT typeof(time_0) FROM steps LIMIT 1")[0] == "VARCHAR":
                read_times(table, time.field, self.episodes, date_order)
        except InputError as error:
            if self.named or isinstance(error, AmbiguousDatesError):
                raise
            digits = table.one("SELECT 1 FROM steps WHERE regexp_matches(time_0::VARCHAR, '[0-9]') LIMIT 1")
            checkable = "next_state" in self.cells or (self.ended and (self.episodes or self.doubtful))
            if digits and (not checkable or self._misfit(by_time=False).contradictions):
                raise
            self._keep_file_order("does not hold a time in every row")

    def _order_episodes(self) -> None:
        # One pass shows that a clean log is in order and has no ties.
        if not self._first(
            "episode_0, time_0", "episode_0 < prior_0 OR (episode_0 = prior_0 AND (time_0 > prior_1) IS NOT true)"
        ):
            return
        if self._sort("episode_0, time_0") and not self.named:
            better = self._file_order_is_better()
            if better:
                self._keep_file_order("would put the rows in an order that the other columns contradict")
                return
            if better is None and self.doubtful and self._erratic():
                self.table.origin.warnings.append(
                    f"The rows of each episode were sorted by {self.name!r}. If it is a duration, give --time none."
                )
        if tie := self._first("episode_0, time_0", "episode_0 = prior_0 AND time_0 = prior_1"):
            self.table.origin.warnings.append(
                f"{self.name!r} repeats within an episode, first in row {tie}, so such rows keep the file's "
                "order. If another column orders them, name it with --time."
            )

    def _order_stream(self) -> None:
        start, starts, values, count = self.table.one(
            "SELECT min(time_0), count_if(time_0 = (SELECT min(time_0) FROM steps)), approx_count_distinct(time_0), "
            "count(*) FROM steps"
        )
        if values == 1 and count > 1:  # a constant says nothing
            return
        if self.time.numeric and start in (0, 1) and starts > 1:  # a counter that starts again with each episode
            if not (row := self._first("time_0", f"time_0 <= prior_0 AND time_0 <> {start}")):
                self.boundary = f"coalesce(time_0 = {start}, false)"
            elif self.doubtful and (self.ended or "next_state" in self.cells):
                self._keep_file_order("does not count the steps of episodes")
            else:
                complaint = "the steps are out of order, and no column says whose they are. Name it with --episode."
                raise self.table.error(row, self.name, complaint)
            return
        # A clock that only falls after an end flag is each episode's own, and the file is in order.
        if self.ended and not self._first("time_0, ended", "time_0 < prior_0 AND prior_1 IS NOT true"):
            return
        if not self._sort("time_0"):
            return
        better = False if self.named else self._file_order_is_better()
        if better or (better is None and self.doubtful and self.ended and self._erratic()):
            self._keep_file_order("would put the rows in an order that the other columns do not bear out")
        elif tie := self._first("time_0", "time_0 = prior_0"):
            self.table.origin.warnings.append(
                f"The rows were sorted by {self.name!r}, which repeats, first in row {tie}. If they belong to "
                "several episodes, name the column with --episode; --time none keeps the file's order."
            )

    def _keep_file_order(self, reason: str) -> None:
        del self.cells["time"]
        self._sort("episode_0, place" if self.episodes else "place")
        self.table.origin.warnings.append(
            f"{self.name!r} {reason}, so the rows keep the file's order. To sort by it, name it with --time."
        )

    def _erratic(self) -> bool:
        """Whether the sorted times neither count steps, nor came in the file newest first."""
        within = " AND episode_0 = prior_2" if self.episodes else ""
        keys = "time_0, place" + ", episode_0" * self.episodes
        return all(self._first(keys, each + within) for each in ("time_0 <> prior_0 + 1", "place > prior_1"))

    def _file_order_is_better(self) -> bool | None:
        """None if the other columns cannot tell."""
        timed = self._misfit(by_time=True)
        if "next_state" in self.cells and not timed.contradictions:
            return False
        filed = self._misfit(by_time=False)
        if timed.contradictions != filed.contradictions:
            return 2 * filed.contradictions < timed.contradictions
        if min(timed.disorder, filed.disorder) < _CLEARLY * max(timed.disorder, filed.disorder):
            return filed.disorder < timed.disorder
        return None

    def _misfit(self, by_time: bool) -> Misfit:
        """Of the first rows, which are sorted by time already if `by_time`."""
        width = min(len(self.cells["state"]), _COLUMNS)
        names = [f"{role}_{i}" for role in ("state", "next_state") if role in self.cells for i in range(width)]
        numbers = (f"coalesce(TRY_CAST({name} AS DOUBLE), hash({name}) % {2**40}, 0) AS {name}" for name in names)
        episode = "episode_0" if self.episodes else "0"
        rows = f"FROM steps LIMIT {_ROWS}" if self.episodes or by_time else f"FROM steps WHERE place <= {_ROWS}"
        found = self.table.connection.execute(
            f"SELECT hash({episode}) AS episode, hash(action_0) % 1024 AS action, idle, {', '.join(numbers)}, "
            f"coalesce({self.ended or 'false'}, false) AS ended, "
            f"{'next_state_0 IS NOT NULL' if 'next_state' in self.cells else 'false'} AS linked "
            f"FROM ({rows}) {'' if by_time else f'ORDER BY {episode}::VARCHAR, place'}"
        ).fetchnumpy()
        same = (found["episode"][1:] == found["episode"][:-1]) & ~found["idle"][1:]
        going, wrong = same & ~found["ended"][:-1], same & found["ended"][:-1] & self.episodes
        disorder = 0.0
        for i in range(width):
            state = found[f"state_{i}"]
            if "next_state" in self.cells:
                wrong |= going & found["linked"][:-1] & ~np.isclose(found[f"next_state_{i}"][:-1], state[1:], 1e-6, 0)
            if going.sum() >= _FEWEST_PAIRS:
                disorder += _disorder(state, found["action"].astype(np.int64), going)
        return Misfit(int(wrong.sum()), disorder)

    def _first(self, keys: str, condition: str) -> int | None:
        """The first row to meet `condition`, in which prior_0, prior_1, … are the `keys` of the row before."""
        names = keys.split(", ")
        before = ", ".join(f"lag({key}) OVER () AS prior_{i}" for i, key in enumerate(names))
        own = ", ".join(dict.fromkeys(["place", *names]))
        rows = f"SELECT {own}, {before} FROM (SELECT *, {self.ended or 'false'} AS ended FROM steps)"
        return self.table.one(f"SELECT min(place) FROM ({rows}) WHERE {condition}")[0]

    def _sort(self, keys: str) -> bool:
        """Whether the rows had to be moved. A row without a time, which holds only a state, goes last."""
        first, *others = keys.split(", ")
        falls = f"{first} < prior_0"
        for key in others:
            falls += f" OR ({first} = prior_0 AND ({key} < prior_1 OR (prior_1 IS NULL AND {key} IS NOT NULL)))"
        moved = self._first(keys, falls) is not None
        if moved:
            self.table.all(f"CREATE TABLE sorted AS FROM steps ORDER BY {keys}, place")
            self.table.all("DROP TABLE steps; ALTER TABLE sorted RENAME TO steps")
        return moved


def _disorder(state: np.ndarray, action: np.ndarray, going: np.ndarray) -> float:
    """From 0, if each row settles the next one's value of this column, to about 1, if it says nothing."""
    values, ranks = np.unique(state, return_inverse=True)
    before, after = ranks[:-1][going], ranks[1:][going]
    if len(values) ** 2 > len(before):  # too many to count their pairs, so near values count as alike
        return float(3 * abs(after - before).mean() / len(values))
    cause = before * 1024 + action[:-1][going]
    return (_entropy(cause * len(values) + after) - _entropy(cause)) / (_entropy(after) or 1.0)


def _entropy(labels: np.ndarray) -> float:
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return float(-shares @ np.log(shares))
