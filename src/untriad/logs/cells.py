"""What the cells of a column hold, judged from all its rows, and the SQL that reads them as that."""

from collections.abc import Collection, Sequence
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
    flags: int  # words that mean true or false
    commas: int  # words that are numbers with a comma
    whole: bool  # every number is whole
    small: bool  # every number fits in 32 bits, which halves what a large log spills
    full: bool  # every cell holds a number
    # Where all this is presumed from the first rows:
    parsed: str = ""  # defines the name that `number` uses
    proof: str = ""  # true in each row that bears the presumption out

    @property
    def text(self) -> str:
        return text(self.field)

    @property
    def integer(self) -> str:
        """Exact, as a double is not for large ids."""
        if self.proof and self.small:
            return f"{self.number.removesuffix('::DOUBLE')}::INTEGER"
        if self.commas:
            return f"TRY_CAST({self.number} AS BIGINT)"
        return cast(self.field, "INTEGER" if self.small else "BIGINT")

    @property
    def numeric(self) -> bool:
        return self.numbers > 0 and not self.words


def typed(field: Field) -> bool:
    """Whether the source itself holds this field as numbers."""
    return any(kind in field.type for kind in _NUMERIC) and not field.type.startswith(("ENUM", "INTERVAL"))


def text(field: Field) -> str:
    if typed(field):
        return f"nullif({field.sql}::VARCHAR, 'nan')"
    return f"nullif(trim({field.sql}::VARCHAR), '')"


def cast(field: Field, kind: str = "DOUBLE") -> str:
    return f"TRY_CAST({field.sql}{'' if typed(field) else '::VARCHAR'} AS {kind})"


def number(field: Field) -> str:
    return f"nullif({cast(field)}, 'nan'::DOUBLE)"


def absent(field: Field) -> str:
    """Whether a cell is empty, or holds a usual mark for a missing value."""
    if typed(field):
        return f"({number(field)} IS NULL)"
    return f"CASE WHEN {number(field)} IS NULL THEN coalesce(lower({text(field)}) IN {_ABSENT}, true) ELSE false END"


def flag(cells: Cells) -> str:
    """The number in a cell, with true and false as 1 and 0."""
    if not cells.words:
        return cells.number
    spelt = cast(cells.field, "BOOLEAN") if cells.words == cells.flags else f"TRY_CAST({cells.text} AS BOOLEAN)"
    return f"coalesce({cells.number}, {spelt}::DOUBLE)" if cells.numbers else f"{spelt}::DOUBLE"


def survey(table: Table, fields: Sequence[Field]) -> list[Cells]:
    """One scan for all of `fields`, and one more for each that has decimal commas."""
    if not fields:
        return []
    inner, outer = [], []
    for i, field in enumerate(fields):
        whole = f"bool_and(isnan(n{i}) OR (n{i} = trunc(n{i}) AND abs(n{i}) < 9.2e18))::INT"
        if typed(field):
            inner.append(f"{cast(field)} AS n{i}")
            texts = "0, 0, 0"
        else:
            # A cast that fails is slow, so none is tried on a word, unless it could be "inf" or "nan".
            cell = f"{field.sql}::VARCHAR"
            tried = f"{cell} < 'A' OR ascii({cell}) IN (73, 78, 105, 110)"
            inner.append(f"CASE WHEN {tried} THEN {cast(field)} END AS n{i}, {cell} AS t{i}")
            comma = rf"regexp_full_match(t{i}, '\s*[-+]?\d*,\d+([eE][-+]?\d+)?\s*')"
            kind = (
                f"CASE WHEN n{i} IS NOT NULL THEN 0 WHEN lower(t{i}) IN ('true', 'false') THEN 1 "
                f"WHEN t{i} IS NULL OR lower(trim(t{i})) IN {_ABSENT} THEN 0 WHEN {comma} THEN 3 ELSE 2 END"
            )
            texts = f"count_if({kind} = 1), count_if({kind} >= 2), count_if({kind} = 3)"
        small = f"(max(abs(n{i})) < 2e9)::INT"
        outer.append(f"[count(n{i}), count_if(isnan(n{i})), coalesce({whole}, 1), {small}, {texts}]::BIGINT[]")
    rows, *counts = table.one(f"SELECT count(*), {', '.join(outer)} FROM (SELECT {', '.join(inner)} FROM source)")
    found = []
    for field, counted in zip(fields, counts, strict=True):
        numbers, nans, whole_only, fits, flags, words, commas = (count or 0 for count in counted)
        reading, numbers = number(field) if nans else cast(field), numbers - nans
        cells = Cells(
            field, reading, numbers, flags + words, flags, commas, bool(whole_only), bool(fits), numbers == rows
        )
        found.append(_with_commas(table, cells) if commas and table.decimal_commas else cells)
    return found


def _with_commas(table: Table, cells: Cells) -> Cells:
    value = f"nullif(TRY_CAST(replace({cells.text}, ',', '.') AS DOUBLE), 'nan'::DOUBLE)"
    grouped = rf"regexp_full_match({cells.text}, '[-+]?[1-9]\d{{0,2}},\d{{3}}')"
    whole, points, thousands = table.one(
        f"SELECT bool_and({value} = trunc({value})), bool_or(contains({cells.text}, '.')), count_if({grouped}) "
        "FROM source"
    )
    if points or thousands == cells.commas:
        complaint = "the comma in {} could mark decimals or thousands. Write numbers with a decimal point alone."
        table.refuse(cells.field, f"contains({cells.text}, ',')", complaint)
    numbers, words = cells.numbers + cells.commas, cells.words - cells.commas
    return cells._replace(number=value, numbers=numbers, words=words, whole=whole)


def long_ids(table: Table, cells: Cells) -> bool:
    """Whether a column that seems to hold fractions holds only digits, too many for an int64, as hashes do."""
    if cells.whole or cells.field.type.startswith(("FLOAT", "DOUBLE")):
        return False
    return not table.one(rf"SELECT 1 FROM source WHERE NOT regexp_full_match({cells.text}, '-?\d+') LIMIT 1")


def read_columns(source: Any, name: str = "the table", *, as_text: Collection[str] = ()) -> dict[str, np.ndarray]:
    """A whole table in memory, with lists spread over name_0, name_1, …

    A column has integers, or floats (NaN: missing), or else text (None: missing). Text in the columns `as_text`,
    whatever the letter case of their names, stays text even if it is all digits.
    """
    kept = {column.strip().casefold() for column in as_text}
    with open_table(source, name) as table:
        found = survey(table, [part for field in table.fields for part in table.spread(field)])
        for i, cells in enumerate(found):
            if (cells.field.name.casefold() in kept and not typed(cells.field)) or long_ids(table, cells):
                found[i] = cells._replace(numbers=0)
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
