"""A table as columns: whole, for a policy, or in blocks, for states to predict for."""

from collections.abc import Collection, Generator
from typing import Any, NamedTuple

import numpy as np

from untriad.logs.amounts import as_amounts, spelt_as_labels
from untriad.logs.cells import Cells, survey
from untriad.logs.tables import Field, Table, open_table

_CELLS = 2**18  # in a block


class Block(NamedTuple):
    columns: dict[str, np.ndarray]  # as `read_columns` gives them
    others: dict[str, tuple[Any, ...]]  # the columns that are not needed, as they are written; None if empty


def read_columns(
    source: Any,
    name: str = "the table",
    *,
    as_text: Collection[str] = (),
    needed: Collection[str] | None = None,
    decimal: str | None = None,
) -> dict[str, np.ndarray]:
    """The columns by name, with lists spread over name_0, name_1, …

    A column has integers, or floats (NaN: missing), or else text (None: missing). Text in the columns `as_text` stays
    text even if it is all digits. A column that is not `needed` is all None. Letter case does not count in either.
    """
    with open_table(source, name, decimal) as table:
        reading = _Reading(table, as_text, needed)
        *values, rows = table.connection.execute(reading.query([])).fetchnumpy().values()
    columns = reading.unread(len(rows))
    for each, array in zip(reading.found, values, strict=True):
        data, missing = np.ma.getdata(array), np.ma.getmaskarray(array)
        gap: Any = np.nan if each.numeric else None
        columns[each.field.name] = np.where(missing, gap, data) if missing.any() else data
    return columns


def read_blocks(
    source: Any, *, as_text: Collection[str], needed: Collection[str], decimal: str | None
) -> Generator[Block]:
    """At least one block. What a column holds is judged from all its rows, so all blocks are read alike."""
    with open_table(source, decimal=decimal) as table:
        reading, wanted = _Reading(table, as_text, needed), {name.strip().casefold() for name in needed}
        read = {field for field, parts in reading.parts.items() if wanted & {part.name.casefold() for part in parts}}
        others = [field for field in table.fields if field.sql and field not in read]
        result = table.connection.execute(reading.query([_as_written(table, field) for field in others]))
        size = max(_CELLS // len(result.description), 1)
        rows = result.fetchmany(size)
        while True:
            cells = list(zip(*rows, strict=True)) or [()] * len(result.description)
            columns = {each.field.name: _typed(each, own) for each, own in zip(reading.found, cells, strict=False)}
            kept = zip(others, cells[len(columns) : -1], strict=True)
            yield Block(reading.unread(len(rows)) | columns, {field.name: own for field, own in kept})
            if not (rows := result.fetchmany(size)):
                return


class _Reading:
    def __init__(self, table: Table, as_text: Collection[str], needed: Collection[str] | None) -> None:
        self._fields, kept = table.fields, {column.strip().casefold() for column in as_text}
        self.parts = {field: table.spread(field) for field in table.fields if _is_needed(field, needed)}
        found = survey(table, [part for parts in self.parts.values() for part in parts])
        self.found = [_read(table, cells, cells.field.name.casefold() in kept) for cells in found]

    def query(self, more: list[str]) -> str:
        """What was `found`, then `more`, and last a column that only counts the rows."""
        readings = [(c.integer if c.whole else c.number) if c.numeric else c.text for c in self.found]
        selected = ", ".join(f"{sql} AS v{i}" for i, sql in enumerate([*readings, *more, "true"]))
        # A row of gaps is a state like any other, unless the whole row is empty.
        plain = [each.sql for each in self._fields if each in self.parts or each.typed or each.type == "VARCHAR"]
        filled = " OR ".join(f"trim({sql}::VARCHAR) <> ''" for sql in dict.fromkeys(plain + more))
        return f"SELECT {selected} FROM source WHERE {filled or 'true'}"

    def unread(self, rows: int) -> dict[str, np.ndarray]:
        return dict.fromkeys((field.name for field in self._fields if field not in self.parts), np.full(rows, None))


def _as_written(table: Table, field: Field) -> str:
    if field in table.written or (field.typed and "INT" in field.type):
        return table.written.get(field, field.sql)
    if field.listed or field.type.startswith(("STRUCT", "MAP")):
        return f"to_json({field.sql})::VARCHAR"
    return f"({field.sql} ->> '$')" if field.type == "JSON" else f"{field.sql}::VARCHAR"


def _typed(cells: Cells, values: tuple[Any, ...]) -> np.ndarray:
    return np.array(values, object if not cells.numeric else int if cells.whole and None not in values else float)


def _is_needed(field: Field, needed: Collection[str] | None) -> bool:
    """Whether this is one of the columns, a list that holds one, or a part of a list that is named as one."""
    own = f"{field.name.casefold()}_"
    names = (f"{name.strip().casefold()}_" for name in needed or ())
    return needed is None or any(name.startswith(own) or own.rstrip("_0123456789") + "_" == name for name in names)


def _read(table: Table, cells: Cells, as_text: bool) -> Cells:
    hashes = cells.numeric and not (cells.whole or cells.points) and spelt_as_labels(table, cells)
    if (as_text and not cells.field.typed) or cells.codes or hashes:
        return cells._replace(numbers=0)
    return as_amounts(table, [cells])[0] if cells.words == cells.numerals else cells
