"""What the cells of a column hold, judged from all its rows, and the SQL that reads them as that."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from untriad.features import numerals
from untriad.logs.database import literal
from untriad.logs.tables import Field, Table

_MOST_SHAPES = 10_000
_NUMERAL = literal("|".join(numerals.PATTERNS.values()))
# As Excel writes them in other languages. DuckDB knows the English ones.
_TRUE, _FALSE = "('wahr', 'vrai', 'verdadero', 'vero', 'waar')", "('falsch', 'faux', 'falso', 'onwaar')"


def _one_of(words: frozenset[str]) -> str:
    return f"({', '.join(map(literal, sorted(words)))})"


_NULLS, GAPS = _one_of(numerals.NULLS), _one_of(numerals.GAPS)


class Cells(NamedTuple):
    """SQL for one field. Each reading is NULL where a cell cannot be read so."""

    field: Field
    number: str
    numbers: int = 0  # cells that hold a number
    words: int = 0  # cells that hold something else, and no mark for a missing value
    flags: int = 0  # words that are "true" or "false"
    numerals: int = 0  # words that are numbers as people write them, such as $1,200
    codes: bool = False  # some number is spelt as a label is, such as 007
    points: bool = False  # some number has a point
    whole: bool = False  # every number is whole
    small: bool = False  # every number fits in 32 bits, which halves what a large log spills
    full: bool = False  # every cell holds a number
    exact: str = ""  # reads whole numbers, where a cast of the cell does not
    # Where all this is sniffed from the first rows:
    parsed: str = ""  # defines the name that `number` uses
    proof: str = ""  # true in each row that bears it out

    @property
    def text(self) -> str:
        return text(self.field)

    @property
    def integer(self) -> str:
        """Exact, as a double is not for large ids."""
        return self.exact or cast(self.field, "INTEGER" if self.small else "BIGINT")

    @property
    def numeric(self) -> bool:
        return self.numbers > 0 and not self.words

    @property
    def flag(self) -> str:
        """The number in a cell, with true and false as 1 and 0."""
        if not self.words:
            return self.number
        spelt = cast(self.field, "BOOLEAN")
        if self.words > self.flags:
            foreign = (
                f"CASE WHEN lower({self.text}) IN {_TRUE} THEN true WHEN lower({self.text}) IN {_FALSE} THEN false END"
            )
            spelt = f"coalesce(TRY_CAST({self.text} AS BOOLEAN), {foreign})"
        return f"coalesce({self.number}, {spelt}::DOUBLE)" if self.numbers else f"{spelt}::DOUBLE"


def text(field: Field) -> str:
    if field.typed:
        return f"nullif({field.sql}::VARCHAR, 'nan')"
    return f"nullif(nfc_normalize(trim({field.sql}::VARCHAR)), '')"


def cast(field: Field, kind: str = "DOUBLE") -> str:
    return f"TRY_CAST({field.sql}{'' if field.typed else '::VARCHAR'} AS {kind})"


def number(field: Field) -> str:
    return f"nullif({cast(field)}, 'nan'::DOUBLE)"


def absent(field: Field) -> str:
    """Whether a cell is empty, or holds a usual mark for a missing value."""
    if field.typed:
        return f"({number(field)} IS NULL)"
    return f"CASE WHEN {number(field)} IS NULL THEN coalesce(lower({text(field)}) IN {GAPS}, true) ELSE false END"


def survey(table: Table, fields: Sequence[Field]) -> list[Cells]:
    """One scan for all of `fields`."""
    if not fields:
        return []
    inner, middle, outer = [], ["*"], []
    for i, field in enumerate(fields):
        whole = f"bool_and(isnan(n{i}) OR (n{i} = trunc(n{i}) AND abs(n{i}) < 9.2e18))::INT"
        if field.typed:
            inner.append(f"{cast(field)} AS n{i}")
            texts = "0, 0, 0, 0, 0"
        else:
            # A cast that fails is slow, so none is tried on a word, unless it could be "inf" or "nan".
            cell = f"{field.sql}::VARCHAR"
            tried = f"{cell} < 'A' OR ascii({cell}) IN (73, 78, 105, 110)"
            inner.append(f"CASE WHEN {tried} THEN {cast(field)} END AS n{i}, {cell} AS t{i}")
            suspect = f"t{i} < '0' OR (t{i} >= '00' AND t{i} < '0:') OR contains(t{i}, '_')"
            code = f"CASE WHEN {suspect} THEN regexp_full_match(trim(t{i}), {literal(numerals.CODE)})::INT ELSE 0 END"
            middle.append(
                f"CASE WHEN n{i} IS NOT NULL THEN -({code}) WHEN lower(t{i}) IN ('true', 'false') THEN 1 "
                f"WHEN t{i} IS NULL OR lower(trim(t{i})) IN {GAPS} THEN 0 "
                f"WHEN regexp_full_match(trim(t{i}), {_NUMERAL}) THEN 3 ELSE 2 END AS k{i}"
            )
            texts = f"count_if(k{i} > 0), count_if(k{i} = 1), count_if(k{i} = 3), count_if(k{i} < 0), "
            texts += f"count_if(n{i} IS NOT NULL AND contains(t{i}, '.'))"
        small = f"(max(abs(nullif(n{i}, 'nan'::DOUBLE))) < 2e9)::INT"
        outer.append(f"[count(n{i}), count_if(isnan(n{i})), coalesce({whole}, 1), {small}, {texts}]::BIGINT[]")
    cells = f"SELECT {', '.join(middle)} FROM (SELECT {', '.join(inner)} FROM source)"
    rows, *counts = table.one(f"SELECT count(*), {', '.join(outer)} FROM ({cells})")
    found = []
    for field, counted in zip(fields, counts, strict=True):
        numbers, nans, whole_only, fits, words, flags, written, codes, points = (count or 0 for count in counted)
        reading, numbers = number(field) if nans else cast(field), numbers - nans
        facts = map(bool, (codes, points, whole_only, fits, numbers == rows))
        found.append(Cells(field, reading, numbers, words, flags, written, *facts))  # type: ignore[arg-type]
    return found


def examples(table: Table, fields: Sequence[Field]) -> list[str]:
    """Cells that stand for all the ways in which these fields are written, whatever their digits."""
    found: set[Any] = set()
    for field in fields:
        found.update(
            *table.all(
                "SELECT min(cell), max(cell), max(cell) FILTER (regexp_matches(cell, '[.,][0-9]{2}0')) "
                f"FROM (SELECT {text(field)} AS cell FROM source) WHERE regexp_matches(cell, '[0-9]') "
                f"GROUP BY translate(cell, '012345678', '999999999') ORDER BY count(*) DESC, 1 LIMIT {_MOST_SHAPES}"
            )
        )
    return sorted(found - {None})


def chosen_gap(field: Field) -> str:
    """Whether a cell holds a word for a gap that could also be a label, as "none" can."""
    return "false" if field.typed else f"(lower({text(field)}) IN {GAPS} AND lower({text(field)}) NOT IN {_NULLS})"


def refuse_words(table: Table, cells: Cells, reading: str | None = None, wanted: str = "a number") -> None:
    """Raise for the first cell that is no gap, and that `reading` cannot read."""
    if cells.words:
        condition = f"{reading or cells.number} IS NULL AND NOT {absent(cells.field)}"
        table.refuse(cells.field, condition, f"{{}} is not {wanted}.")
