"""A path, a data frame or arrays as a DuckDB table. Logs, policy tables and states to predict for all enter here."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from untriad._base.errors import InputError
from untriad.features.numerals import MARKS, sole_mark
from untriad.logs.database import Connection, connect, literal
from untriad.logs.sources.frames import attach_frame
from untriad.logs.sources.origin import MAX_COLUMNS, Origin, check_width
from untriad.logs.sources.paths import attach_path

_ENTRY = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)|true|false|nan|null|none|\.\.\.", re.IGNORECASE)
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|DECIMAL[\d(), ]*|BOOLEAN")


class Field(NamedTuple):
    """A column, or one place of a list-valued one."""

    name: str
    sql: str  # built from positions, never from the user's names; empty for a column that cannot be read
    type: str

    @property
    def typed(self) -> bool:
        """Whether the source itself holds this field as numbers."""
        return bool(_NUMERIC.fullmatch(self.type))

    @property
    def listed(self) -> bool:
        return self.type.endswith("]")


class Table:
    """The view `source`, with the user's columns as c0, c1, … and `place`, which counts the rows from 1."""

    def __init__(self, connection: Connection, origin: Origin, decimal: str | None) -> None:
        self.connection, self.origin, self.name, self.decimal = connection, origin, origin.name, decimal
        self._define("given", origin.head, None)

    def _define(self, relation: str, head: str, names: Sequence[str] | None) -> None:
        given = self.connection.sql(f"FROM {relation}")
        check_width(self.name, len(given.columns))
        kinds = list(map(str, given.types))
        texts = ", ".join(f"#{j + 1}" if kind == "VARCHAR" else "NULL" for j, kind in enumerate(kinds))
        self._texts = list(zip(*self.all(f"SELECT {texts} FROM {head} LIMIT {_rows(len(kinds))}"), strict=True))
        if not self._texts:
            raise InputError(f"{self.name} is empty: it has no rows.")
        self._samples: dict[Field, tuple[Any, ...]] = {}
        self.fields: list[Field] = []
        self.written: dict[Field, str] = {}  # the SQL for a column as it stands, where its field reads it otherwise
        selected = []
        for j, (column, kind) in enumerate(zip(names or given.columns, kinds, strict=True)):
            sql = f"#{j + 1}"
            if _written_lists(self._texts[j]):
                sql, kind = rf"regexp_extract_all({sql}, '[^\s,;\[\]()]+')", "VARCHAR[]"
                self.written[Field(column.strip(), f"c{j}", kind)] = f"w{j}"
                selected.append(f"#{j + 1} AS w{j}")
            selected.append(f"{sql} AS c{j}")
            self.fields.append(Field(column.strip(), f"c{j}", kind))
            if kind == "VARCHAR":
                self._samples[self.fields[-1]] = self._texts[j]
        self.fields += [Field(name, "", "") for name in self.origin.unusable]
        renamed = f"SELECT {', '.join(selected)} FROM {relation}"
        self.all(f"CREATE OR REPLACE VIEW source AS SELECT *, row_number() OVER () AS place FROM ({renamed})")

    def reshape(self, columns: Sequence[tuple[str, str]]) -> None:
        """Replace the table by these names and SQL expressions, which may unnest lists."""
        selected = ", ".join(f"{sql} AS v{j}" for j, (_, sql) in enumerate(columns))
        self.all(f"CREATE OR REPLACE TABLE reshaped AS SELECT {selected} FROM source")
        self._define("reshaped", "reshaped", [name for name, _ in columns])

    def all(self, query: str) -> list[Any]:
        return self.connection.execute(query).fetchall()

    def one(self, query: str) -> Any:
        """The first row of a query's result, or None."""
        return next(iter(self.all(query)), None)

    def sample(self, fields: Sequence[Field]) -> list[tuple[Any, ...]]:
        """The first cells of each field: numbers where it is typed, and otherwise text."""
        if new := [field for field in dict.fromkeys(fields) if field not in self._samples]:
            selected = ", ".join(field.sql if field.typed else f"{field.sql}::VARCHAR" for field in new)
            rows = self.all(f"SELECT {selected} FROM source LIMIT {_rows(len(new))}")
            self._samples |= zip(new, zip(*rows, strict=True), strict=True)
        return [self._samples[field] for field in fields]

    @cached_property
    def usual_decimal(self) -> str | None:
        """The decimal mark of the columns whose first cells leave no doubt, if they agree."""
        marks = {sole_mark(texts[:200]) for texts in self._texts} - {None}
        # Between commas, a quoted "1,2" is as likely a pair of labels, and says nothing of other columns.
        return marks.pop() if marks == {"."} or (marks == {","} and self.origin.separator not in ("", ",")) else None

    def error(self, row: int, column: str, complaint: str) -> InputError:
        return InputError(f"{self.name}, row {row}, column {column!r}: {complaint}")

    def refuse(self, field: Field, condition: str, complaint: str) -> None:
        """Raise for the first row that meets `condition`, with its value in place of {} in `complaint`."""
        found = self.one(f"SELECT place, {field.sql}::VARCHAR FROM source WHERE {condition} ORDER BY place LIMIT 1")
        if found:
            raise self.error(found[0], field.name, complaint.replace("{}", repr((found[1] or "")[:80])))

    def members(self, field: Field) -> list[Field]:
        """The entries of a record or a map, by their keys."""
        if field.type.startswith("MAP"):
            keys = self.all(
                f"SELECT key::VARCHAR FROM (SELECT DISTINCT unnest(map_keys({field.sql})) AS key FROM source) "
                f"ORDER BY key LIMIT {MAX_COLUMNS + 1}"
            )
            check_width(f"{self.name}: {field.name!r}", len(keys))
            kind = str(self.connection.sql(f"SELECT map_values({field.sql})[1] FROM source").types[0])
            return [Field(key, f"{field.sql}[{literal(key)}]", kind) for (key,) in keys]
        record = self.connection.sql(f"SELECT unnest({field.sql}) FROM source LIMIT 0")
        return [
            Field(key, f"struct_extract_at({field.sql}, {i + 1})", str(kind))
            for i, (key, kind) in enumerate(zip(record.columns, record.types, strict=True))
        ]

    def spread(self, field: Field) -> list[Field]:
        """A list as the fields name_0, name_1, …, a record as name_key, and anything else as itself."""
        if not field.sql:
            raise InputError(f"{self.name}: {field.name!r} {self.origin.unusable[field.name]}.")
        if field.listed:
            size = f"nullif(len({field.sql}), 0)"
            usual, least, most = self.one(f"SELECT mode({size}), min({size}), max({size}) FROM source")
            if least != most:
                self.refuse(field, f"{size} <> {usual}", f"{{}} does not have {usual} entries, as other rows do.")
            if not 0 < (usual or 0) <= MAX_COLUMNS:
                raise InputError(f"{self.name}: the lists in {field.name!r} must have 1 to {MAX_COLUMNS:,} entries.")
            inner = field.type[: field.type.rindex("[")]
            parts = [Field(f"{field.name}_{i}", f"{field.sql}[{i + 1}]", inner) for i in range(usual)]
        elif field.type.startswith(("STRUCT", "MAP")):
            parts = [part._replace(name=f"{field.name}_{part.name}") for part in self.members(field)]
            if not parts:
                raise InputError(f"{self.name}: {field.name!r} is empty in every row.")
        elif field.type == "JSON":  # numbers among texts
            return [Field(field.name, f"({field.sql} ->> '$')", "VARCHAR")]
        else:
            return [field]
        first = self.spread(parts[0])
        if field.listed:  # an image is refused after one of its rows, not after a scan for each pixel
            check_width(f"{self.name}: {field.name!r}", len(parts) * len(first))
        return first + [leaf for part in parts[1:] for leaf in self.spread(part)]


def _rows(columns: int) -> int:
    """How many to sample."""
    return min(max(2**14 // columns, 200), 1024)


def _written_lists(values: Sequence[str | None]) -> bool:
    """Whether these are lists of numbers or flags written as text, as JSON, Python or NumPy print them."""
    first = next((value.strip() for value in values if value), "")
    if re.fullmatch(r"\([^,]*\)|\([\d.]+(,\d+)?(,\d{3})*(\.\d\d)?\)", first):  # a negative amount, as accountants write
        return False
    # Ranges such as (0, 10] and [20-29] are labels.
    entries = re.findall(r"[^\s,;\[\]()]+", first)
    return first[:1] + first[-1:] in ("[]", "()") and all(map(_ENTRY.fullmatch, entries))


@contextmanager
def open_table(source: Any, name: str = "the table", decimal: str | None = None) -> Iterator[Table]:
    """`source` as a Table. `name` stands for it in messages, unless it is a path."""
    if decimal is not None and not (isinstance(decimal, str) and decimal in MARKS):
        raise InputError(f"--decimal must be '.' or ',', not {decimal!r:.40}.")
    is_path = isinstance(source, str | os.PathLike)
    origin = Origin(os.fspath(source) if is_path else name)
    try:
        with tempfile.TemporaryDirectory(prefix="untriad-") as scratch, connect() as connection:
            if is_path:
                attach_path(connection, origin, Path(scratch))
            else:
                attach_frame(connection, source, origin)
            yield Table(connection, origin, decimal)
    except (duckdb.Error, MemoryError) as error:
        cause = re.split(r"\n\s*(?:Possible|The search space|LINE \d)|\n\n", str(error))[0]
        if "sniffing" in cause:
            cause = (
                "it is not a regular table. Look for an unclosed quote, rows of unequal length, text below the table, "
                "or a line break in a column's name."
            )
        # A very wide file fails so before its columns are counted.
        if isinstance(error, duckdb.OutOfMemoryException | MemoryError):
            cause = f"memory ran out. Free some, or look for too many columns; the limit is {MAX_COLUMNS:,}."
        raise InputError(f"Cannot read {origin.name}: {' '.join(cause.split())[:400]}") from None
    except OSError as error:
        raise InputError(f"Cannot read {origin.name}: {error.strerror or error}.") from None
