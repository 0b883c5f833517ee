"""A path, a data frame or arrays as a DuckDB table. Logs, policy tables and states to predict for all enter here."""

import glob
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np

from untriad._base.errors import InputError, optional

MAX_COLUMNS = 4096
_MEGABYTES = 400
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "enable_external_file_cache": False,  # a file is scanned about once, so a copy in memory only costs
    "memory_limit": f"{_MEGABYTES}MB",
    "threads": min(4, os.cpu_count() or 1),  # each thread needs its own buffers within the memory limit
}
_SMALL = 2**20  # bytes of text that are parsed once and kept; a larger file is scanned anew for each query
_MOST_TITLE_ROWS = 10
_SNIFFED_ROWS = 4096
_SPACES = "Cannot read {}: line {} holds only spaces. Delete it, or leave it empty."
_PARQUET, _JSON, _TEXT = {".parquet", ".pq"}, {".json", ".jsonl", ".ndjson"}, {".csv", ".tsv", ".txt"}


class Field(NamedTuple):
    """A column, or one place of a list-valued one."""

    name: str
    sql: str  # built from positions, never from the user's names
    type: str


class Table:
    """The view `source`, with the user's columns as c0, c1, … and `place`, which counts the rows from 1."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, name: str, decimal_commas: bool) -> None:
        self.connection, self.name, self.decimal_commas = connection, name, decimal_commas
        given = connection.sql("FROM given LIMIT 200")
        _check_width(name, len(given.columns))
        head = given.fetchall()
        if not head:
            raise InputError(f"{name} is empty: it has no rows.")
        self.fields: list[Field] = []
        selected = []
        for index, (column, kind) in enumerate(zip(given.columns, map(str, given.types), strict=True)):
            sql = f"#{index + 1}"
            if kind == "VARCHAR" and _written_lists([row[index] for row in head]):
                sql, kind = rf"regexp_extract_all({sql}, '[^\s,;\[\]()]+')", "VARCHAR[]"
            selected.append(f"{sql} AS c{index}")
            self.fields.append(Field(column.strip(), f"c{index}", kind))
        renamed = f"SELECT {', '.join(selected)} FROM given"
        connection.execute(f"CREATE VIEW source AS SELECT *, row_number() OVER () AS place FROM ({renamed})")

    def one(self, query: str) -> Any:
        """The first row of a query's result, or None."""
        rows = self.connection.execute(query).fetchall()
        return rows[0] if rows else None

    def error(self, row: int, column: str, complaint: str) -> InputError:
        return InputError(f"{self.name}, row {row}, column {column!r}: {complaint}")

    def refuse(self, field: Field, condition: str, complaint: str) -> None:
        """Raise for the first row that meets `condition`, with its value in place of {} in `complaint`."""
        found = self.one(f"SELECT place, {field.sql}::VARCHAR FROM source WHERE {condition} ORDER BY place LIMIT 1")
        if found:
            raise self.error(found[0], field.name, complaint.replace("{}", repr((found[1] or "")[:80])))

    def spread(self, field: Field) -> list[Field]:
        """A list as the fields name_0, name_1, …, a record as name_key, and anything else as itself."""
        if field.type.endswith("]"):
            size = f"nullif(len({field.sql}), 0)"
            usual, least, most = self.one(f"SELECT mode({size}), min({size}), max({size}) FROM source")
            if least != most:
                self.refuse(field, f"{size} <> {usual}", f"{{}} does not have {usual} entries, as other rows do.")
            if not 0 < (usual or 0) <= MAX_COLUMNS:
                raise InputError(f"{self.name}: the lists in {field.name!r} must have 1 to {MAX_COLUMNS:,} entries.")
            inner = field.type[: field.type.rindex("[")]
            parts = [Field(f"{field.name}_{i}", f"{field.sql}[{i + 1}]", inner) for i in range(usual)]
        elif field.type.startswith("STRUCT"):
            keys = self.connection.sql(f"SELECT unnest({field.sql}) FROM source LIMIT 0")
            parts = [
                Field(f"{field.name}_{key}", f"struct_extract_at({field.sql}, {i + 1})", str(kind))
                for i, (key, kind) in enumerate(zip(keys.columns, keys.types, strict=True))
            ]
        else:
            return [field]
        first = self.spread(parts[0])
        if field.type.endswith("]"):  # an image is refused after one of its rows, not after a scan for each pixel
            _check_width(f"{self.name}: {field.name!r}", len(parts) * len(first))
        return first + [leaf for part in parts[1:] for leaf in self.spread(part)]


def _check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{name} has {columns:,} columns; the limit is {MAX_COLUMNS:,}.")


def _written_lists(values: list[str | None]) -> bool:
    """Whether these are lists of numbers or flags written as text, as JSON, Python or NumPy print them."""
    first = next((value.strip() for value in values if value), "")
    if re.fullmatch(r"\([^,]*\)|\(\d+,\d+\)", first):  # a negative amount, as accountants write it
        return False
    return bool(re.fullmatch(r"[\[(]([-+.,;\d\s\[\]e]|true|false|nan|inf)*[\])]", first, re.IGNORECASE))


@contextmanager
def connect() -> Iterator[duckdb.DuckDBPyConnection]:
    """A private database that fetches nothing, and spills past its memory limit to a folder that goes with it."""
    with (
        tempfile.TemporaryDirectory(prefix="untriad-") as folder,
        closing(duckdb.connect(config=_SETTINGS | {"temp_directory": folder})) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        yield connection


@contextmanager
def open_table(source: Any, name: str = "the table") -> Iterator[Table]:
    """`source` as a Table. `name` stands for it in messages, unless it is a path."""
    is_path = isinstance(source, str | os.PathLike)
    name = os.fspath(source) if is_path else name
    try:
        with connect() as connection:
            if is_path:
                yield Table(connection, name, _attach_files(connection, name))
            else:
                connection.register("given", _frame(source, name))
                yield Table(connection, name, decimal_commas=False)
    except duckdb.Error as error:
        if spaces := re.search(r"Error on Line: (\d+)\nOriginal Line:[ \t]{2,}\r?\n", str(error)):
            raise InputError(_SPACES.format(name, spaces[1])) from None
        cause = re.split(r"\n\s*(?:Possible|The search space|LINE \d)|\n\n", str(error))[0]
        if "sniffing" in cause:
            cause = (
                "it is not a regular table. Look for mixed line ends, an unclosed quote, rows of unequal length, "
                "or a line break in a column's name."
            )
        if isinstance(error, duckdb.OutOfMemoryException):  # a very wide file fails so before its columns are counted
            cause = f"memory ran out. Free some, or look for too many columns; the limit is {MAX_COLUMNS:,}."
        raise InputError(f"Cannot read {name}: {' '.join(cause.split())[:400]}") from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from None


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _suffix(path: Path) -> str:
    return Path(re.sub(r"\.(gz|zst)$", "", path.name.lower())).suffix


def _attach_files(connection: duckdb.DuckDBPyConnection, name: str) -> bool:
    """Define `given`, and say whether a comma in a number can be its decimal mark."""
    # An absolute path that exists is never taken for a URL.
    path = Path(os.path.expanduser(name)).absolute()
    if not name or not path.exists():
        raise InputError(f"Cannot read {name}: there is no such file or folder.")
    files = _parts(path, name) if path.is_dir() else [path]
    if not all(file.is_file() for file in files):
        raise InputError(f"Cannot read {name}: it is a pipe or a device. Save it to a file first.")
    size = sum(file.stat().st_size for file in files)
    if not size:
        raise InputError(f"{name} is empty.")
    paths = [literal(glob.escape(str(file))) for file in files]
    partitioned = "=" in str(files[0].relative_to(path).parent)
    arguments = f"[{', '.join(paths)}], hive_partitioning = {partitioned}, union_by_name = {len(files) > 1}"
    suffix, commas = _suffix(files[0]), False
    if suffix in {".xlsx", ".xls", ".ods", ".npz", ".npy", ".pkl", ".h5", ".hdf5", ".zip"}:
        raise InputError(f"Cannot read {name}: save it as CSV, Parquet or JSON lines, not as {suffix}.")
    if suffix in _PARQUET:
        reader = f"read_parquet({arguments})"
    elif suffix in _JSON:
        reader = f"read_json({arguments}, sample_size = -1)"
    else:
        # All text: types guessed from the first rows would round a later 0.5 to a whole number.
        dialect = "header = true, all_varchar = true, comment = ''"
        separator, shared, layout = _sniff(connection, paths[0], dialect, name)
        # Given its layout, a file is not sniffed again by every query. The parts of a folder may each have their own.
        options = layout if len(files) == 1 and not partitioned else shared
        reader, commas = f"read_csv({arguments}, {dialect}{options})", separator != ","
    kept = size < _SMALL and suffix not in _PARQUET
    connection.execute(f"CREATE {'TABLE' if kept else 'VIEW'} given AS FROM {reader}")
    return commas


def _sniff(connection: duckdb.DuckDBPyConnection, path: str, dialect: str, name: str) -> tuple[str, str, str]:
    """The separator, options for all parts of a folder, and options for the whole layout. Both skip padded titles."""
    query = "SELECT Delimiter, Quote, Escape, NewLineDelimiter, SkipRows, Columns FROM sniff_csv({}, {})"
    dialect += f", sample_size = {_SNIFFED_ROWS}"
    separator, *marks, skipped, columns = connection.execute(query.format(path, dialect)).fetchall()[0]
    _check_width(name, len(columns))
    # DuckDB reserves buffers for each column, and touches little of them.
    connection.execute(f"SET memory_limit = '{_MEGABYTES + len(columns) // 3}MB'")
    if len(columns) == 1 and re.search(r"[,;\t|]", columns[0]["name"]):
        _refuse_spaces(connection, path, name)
    skip = ""
    if len(columns) > 1 and all(column["name"].startswith("column") for column in columns[1:]):  # maybe unnamed
        for count in range(skipped, skipped + _MOST_TITLE_ROWS):
            tried = f", skip = {count}, delim = {literal(separator)}"
            first = f"FROM read_csv({path}, {dialect.replace('header = true', 'header = false')}{tried}) LIMIT 1"
            if any(any(row[1:]) for row in connection.execute(first).fetchall()):
                skip = tried
                _, *marks, skipped, columns = connection.execute(query.format(path, dialect + skip)).fetchall()[0]
                break
    # A file's first quoted cell may come after the rows that are sniffed.
    quote, escape, line_end = (mark.replace("(empty)", "") for mark in marks)
    quote = quote or '"'
    quote, escape, line_end = map(literal, (quote, escape or quote, line_end))
    types = ", ".join(f"{literal(column['name'])}: 'VARCHAR'" for column in columns)
    layout = (
        f", auto_detect = false, delim = {literal(separator)}, quote = {quote}, escape = {escape}, "
        f"new_line = {line_end}, skip = {skipped}, columns = {{{types}}}"
    )
    return separator, f"{skip}, quote = {quote}", layout


def _refuse_spaces(connection: duckdb.DuckDBPyConnection, path: str, name: str) -> None:
    """DuckDB takes a line of spaces for a row of one cell, and then the whole table for one column."""
    lines = f"read_csv({path}, auto_detect = false, delim = '', quote = '', columns = {{'line': 'VARCHAR'}})"
    numbered = f"SELECT line, row_number() OVER () AS place FROM {lines}"
    if found := connection.execute(rf"SELECT place FROM ({numbered}) WHERE line ~ '\s+' LIMIT 1").fetchall():
        raise InputError(_SPACES.format(name, found[0][0]))


def _parts(folder: Path, name: str) -> list[Path]:
    """The data files of a folder, without the markers and checksums that Spark leaves."""
    files = [
        file
        for file in folder.rglob("*")
        if file.is_file() and file.stat().st_size and not any(p[0] in "._" for p in file.relative_to(folder).parts)
    ]
    files.sort(key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))
    for suffixes in (_PARQUET, _TEXT, _JSON):
        if parts := [file for file in files if _suffix(file) in suffixes]:
            return parts
    raise InputError(f"{name} holds no Parquet, CSV or JSON files.")


def _frame(source: Any, name: str) -> Any:
    if isinstance(source, Mapping):
        return flat_arrays(source, name)
    if hasattr(source, "collect_schema"):  # Polars, which DuckDB reads through Arrow
        optional("pyarrow", "polars")
        return source.lazy().collect()
    if not hasattr(source, "columns"):
        raise InputError(f"{name} must be a path, a data frame or a dict of arrays, not {type(source).__name__}.")
    if any(getattr(getattr(source, "index", None), "names", ())):  # pandas, indexed by episode or time
        return source.reset_index(allow_duplicates=True)
    return source


def flat_arrays(arrays: Mapping[Any, Any], name: str) -> dict[str, np.ndarray]:
    """Columns of one length, in types that DuckDB scans. An array of n×k gives name_0, name_1, …; n×1 is plain."""
    columns: dict[str, np.ndarray] = {}
    for key, value in arrays.items():
        try:
            array = np.asarray(value)
        except ValueError:
            raise InputError(f"{name}: the rows of {key!r} differ in length.") from None
        if array.ndim == 0 or array.size == 0:
            raise InputError(f"{name}: {key!r} is empty or a single value; it needs an entry for each row.")
        if array.dtype.kind == "O" and np.ndim(array.flat[0]):
            columns |= flat_arrays({key: array.tolist()}, name)
            continue
        if array.dtype.kind not in "biufM":
            array = np.where(np.equal(array.astype(object), np.array(None)), "", array.astype(str))
        elif array.dtype == np.float16:
            array = array.astype(np.float32)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        if array.size == len(array):
            columns[str(key)] = np.ascontiguousarray(array.reshape(-1))
        else:
            rows = array.reshape(len(array), -1)
            _check_width(f"{name}: {key!r}", rows.shape[1])
            columns |= {f"{key}_{i}": np.ascontiguousarray(column) for i, column in enumerate(rows.T)}
    lengths = {len(column): key for key, column in columns.items()}
    if len(lengths) != 1:
        found = ", ".join(f"{key!r} has {length:,} rows" for length, key in lengths.items())
        raise InputError(f"{name} needs arrays of one length, but {found or 'there are none'}.")
    return columns
