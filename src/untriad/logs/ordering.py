"""Putting the table `steps` in the order of its episodes."""

from untriad.logs.cells import Cells
from untriad.logs.roles import inverted
from untriad.logs.tables import Table

_ENDS = ("terminated", "truncated")


def put_in_order(table: Table, cells: dict[str, list[Cells]], warnings: list[str]) -> str:
    """Sort `steps` if it needs it. Gives SQL that is true where a row starts an episode, within a run of rows."""
    time = cells["time"][0] if "time" in cells else None
    if "episode" in cells:
        keys = "episode_0, time_0" if time else "episode_0"
        _sort(table, keys)
        tie = time and _first(table, keys, "episode_0 = last_0 AND time_0 = last_1")
        if time and tie:
            warnings.append(
                f"{time.field.name!r} repeats within an episode, first in row {tie}, so such rows keep the file's "
                "order. If another column orders them, name it with --time."
            )
        return "coalesce(episode_0 <> lag(episode_0) OVER (), false)"
    if time is None:
        return "false"
    start, starts, values, count = table.one(
        "SELECT min(time_0), count_if(time_0 = (SELECT min(time_0) FROM steps)), approx_count_distinct(time_0), "
        "count(*) FROM steps"
    )
    if not (time.numeric and start in (0, 1) and starts > 1):
        flags = [f"{role}_0 = {int(not inverted(cells[role][0].field))}" for role in _ENDS if role in cells]
        # A clock that only falls after an end flag is each episode's own, and the file is in order.
        if flags and not _first(table, "time_0, ended", "time_0 < last_0 AND last_1 IS NOT true", " OR ".join(flags)):
            return "false"
        if _sort(table, "time_0") and (tie := _first(table, "time_0", "time_0 = last_0")):
            warnings.append(
                f"The rows were sorted by {time.field.name!r}, which repeats, first in row {tie}. If they belong to "
                "several episodes, name the column with --episode; --time none keeps the file's order."
            )
        return "false"
    if values == 1 and count > 1:  # a constant says nothing
        return "false"
    # A counter that starts again with each episode.
    if row := _first(table, "time_0", f"time_0 <= last_0 AND time_0 <> {start}"):
        complaint = "the steps are out of order, and no column says whose they are. Name it with --episode."
        raise table.error(row, time.field.name, complaint)
    return f"coalesce(time_0 = {start}, false)"


def _first(table: Table, keys: str, condition: str, ended: str = "false") -> int | None:
    """The first row to meet `condition`, in which last_0, last_1 are the `keys` of the row before."""
    before = ", ".join(f"lag({key}) OVER () AS last_{i}" for i, key in enumerate(keys.split(", ")))
    rows = f"SELECT place, {keys}, {before} FROM (SELECT *, {ended} AS ended FROM steps)"
    return table.one(f"SELECT min(place) FROM ({rows}) WHERE {condition}")[0]


def _sort(table: Table, keys: str) -> bool:
    """Whether the rows had to be moved. A row without a time, which holds only a state, goes last."""
    first, *second = keys.split(", ")
    falls = f"{first} < last_0"
    if second:
        falls += " OR (episode_0 = last_0 AND (time_0 < last_1 OR (last_1 IS NULL AND time_0 IS NOT NULL)))"
    moved = _first(table, keys, falls) is not None
    if moved:
        table.connection.execute(f"CREATE TABLE sorted AS FROM steps ORDER BY {keys}, place")
        table.connection.execute("DROP TABLE steps; ALTER TABLE sorted RENAME TO steps")
    return moved
