"""What the cells of a column hold, judged from all its rows, and the SQL that reads them as that."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from untriad.logs.tables import Field, Table, open_table

_NUMERIC = ("INT", "FLOAT", "DOUBLE", "DECIMAL", "BOOLEAN")
_ABSENT = "('', 'na', 'n/a', '#n/a', 'nan', 'null', 'none', '<na>')"


class Cells(NamedTuple):
    """SQL for one field. Each reading is NULL where a cell cannot be read so."""

    field: Field
    number: str
    numbers: int  # cells that hold a number
    words: int  # cells that hold something else, and no mark for a missing value
    whole: bool  # every number is whole
    commas: int  # words that are numbers with a comma

    @property
    def text(self) -> str:
        return text(self.field)

    @property
    def integer(self) -> str:
        """Exact, as a double is not for large ids."""
        if _numeric(self.field) or not self.commas:
            return f"TRY_CAST({self.field.sql if _numeric(self.field) else self.text} AS BIGINT)"
        return f"TRY_CAST({self.number} AS BIGINT)"

    @property
    def numeric(self) -> bool:
        return self.numbers > 0 and not self.words


def _numeric(field: Field) -> bool:
    return any(kind in field.type for kind in _NUMERIC) and not field.type.startswith(("ENUM", "INTERVAL"))


def text(field: Field) -> str:
    if _numeric(field):
        return f"nullif({field.sql}::VARCHAR, 'nan')"
    return f"nullif(trim({field.sql}::VARCHAR), '')"


def number(field: Field) -> str:
    source = field.sql if _numeric(field) else f"{field.sql}::VARCHAR"
    return f"nullif(TRY_CAST({source} AS DOUBLE), 'nan'::DOUBLE)"


def absent(field: Field) -> str:
    """Whether a cell is empty, or holds a usual mark for a missing value."""
    if _numeric(field):
        return f"({number(field)} IS NULL)"
    return f"CASE WHEN {number(field)} IS NULL THEN coalesce(lower({text(field)}) IN {_ABSENT}, true) ELSE false END"


def flag(cells: Cells) -> str:
    """The number in a cell, with true and false as 1 and 0."""
    if not cells.words:
        return cells.number
    return f"coalesce({cells.number}, TRY_CAST({cells.text} AS BOOLEAN)::DOUBLE)"


def survey(table: Table, fields: Sequence[Field]) -> list[Cells]:
    """One scan for all of `fields`, and one more for each that has decimal commas."""
    inner, outer = [], []
    for i, field in enumerate(fields):
        inner.append(f"{number(field)} AS n{i}, {'NULL' if _numeric(field) else field.sql}::VARCHAR AS t{i}")
        word = f"CASE WHEN n{i} IS NULL THEN lower(trim(t{i})) NOT IN {_ABSENT} END"
        comma = rf"CASE WHEN n{i} IS NULL THEN regexp_full_match(t{i}, '\s*[-+]?\d*,\d+([eE][-+]?\d+)?\s*') END"
        whole = f"bool_and(n{i} = trunc(n{i}) AND abs(n{i}) < 9.2e18)"
        outer.append(f"[count(n{i}), count_if({word}), {whole}::INT, count_if({comma})]::BIGINT[]")
    counts = table.one(f"SELECT {', '.join(outer)} FROM (SELECT {', '.join(inner)} FROM source)")
    found = [
        Cells(field, number(field), numbers, words or 0, whole != 0, commas or 0)
        for field, (numbers, words, whole, commas) in zip(fields, counts, strict=True)
    ]
    return [_with_commas(table, cells) if cells.commas and table.decimal_commas else cells for cells in found]


def _with_commas(table: Table, cells: Cells) -> Cells:
    value = f"nullif(TRY_CAST(replace({cells.text}, ',', '.') AS DOUBLE), 'nan'::DOUBLE)"
    grouped = rf"regexp_full_match({cells.text}, '[-+]?[1-9]\d{{0,2}},\d{{3}}')"
    whole, points, thousands = table.one(
        f"SELECT bool_and({value} = trunc({value})), bool_or(contains({cells.text}, '.')), count_if({grouped}) FROM source"
    )
    if points or thousands == cells.commas:
        complaint = "the comma in {} could mark decimals or thousands. Write numbers with a decimal point alone."
        table.refuse(cells.field, f"contains({cells.text}, ',')", complaint)
    return Cells(cells.field, value, cells.numbers + cells.commas, cells.words - cells.commas, whole, cells.commas)


def read_columns(source: Any, name: str = "the table") -> dict[str, np.ndarray]:
    """A whole table in memory, with lists spread over name_0, name_1, …

    A column is int64 if it is all whole numbers, float64 (NaN: missing) if numbers, and otherwise text (None: missing).
    """
    with open_table(source, name) as table:
        found = survey(table, [part for field in table.fields for part in table.spread(field)])
        readings = [(c.integer if c.whole else c.number) if c.numeric else c.text for c in found]
        filled = " OR ".join(f"v{i} IS NOT NULL" for i in range(len(found)))
        selected = ", ".join(f"{sql} AS v{i}" for i, sql in enumerate(readings))
        arrays = table.connection.execute(f"FROM (SELECT {selected} FROM source) WHERE {filled}").fetchnumpy()
    columns = {}
    for cells, array in zip(found, arrays.values(), strict=True):
        values, missing = np.ma.getdata(array), np.ma.getmaskarray(array)
        gap: Any = np.nan if cells.numeric else None
        columns[cells.field.name] = np.where(missing, gap, values) if missing.any() else values
    return columns
