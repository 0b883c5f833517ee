"""A file, or a folder of them."""

import glob
import os
import re
from pathlib import Path
from urllib.parse import unquote

from untriad._base.archives import read_archive
from untriad._base.errors import InputError
from untriad.logs.database import MEGABYTES, Connection, literal
from untriad.logs.sources.frames import attach_frame
from untriad.logs.sources.origin import Origin, check_width
from untriad.logs.sources.unpacking import WORKBOOKS, plain_text, sheet_as_text

_SMALL = 2**20  # bytes of text that are parsed once and kept; a larger file is scanned anew for each query
_MOST_TITLE_ROWS = 10
_SNIFFED_ROWS = 2048
_PARQUET, _JSON, _TEXT = {".parquet", ".pq"}, {".json", ".jsonl", ".ndjson"}, {".csv", ".tsv", ".txt"}
_FOREIGN = {".npy", ".pkl", ".pickle", ".pt", ".h5", ".hdf5", ".zip", ".feather", ".arrow", ".tfrecord"}
# All text: types guessed from the first rows would round a later 0.5 to a whole number.
_DIALECT = "header = true, all_varchar = true, comment = ''"
# A look at the first rows fills a whole buffer. A scan is quicker with DuckDB's own, which is larger.
_GLANCE = f"buffer_size = {2**22}, max_line_size = {2 * 10**6}"


def attach_path(connection: Connection, origin: Origin, scratch: Path) -> None:
    """Define `given`. What DuckDB cannot read as it stands is first copied to `scratch`."""
    name = origin.name
    # An absolute path that exists is never taken for a URL.
    path = Path(os.path.expanduser(name)).absolute()
    if not name or not path.exists():
        raise InputError(f"Cannot read {name}: there is no such file or folder.")
    files = _parts(path, name) if path.is_dir() else [path]
    if not all(file.is_file() for file in files):
        raise InputError(f"Cannot read {name}: it is a pipe or a device. Save it to a file first.")
    suffix = _suffix(files[0])
    if suffix in _FOREIGN:
        raise InputError(f"Cannot read {name}: save it as CSV, Parquet, JSON lines, .xlsx or .npz, not as {suffix}.")
    if suffix == ".npz":
        return attach_frame(connection, read_archive(path), origin)
    partitions = _partitions([file.relative_to(path) for file in files])
    if suffix not in _PARQUET:
        convert = sheet_as_text if suffix in WORKBOOKS else plain_text
        files = [convert(file, scratch / f"{i}.txt", origin) for i, file in enumerate(files)]
    size = sum(file.stat().st_size for file in files)
    if not size:
        raise InputError(f"{name} is empty.")
    paths = [literal(glob.escape(str(file))) for file in files]
    # DuckDB would find partitions in the folders above the log too.
    arguments = f"[{', '.join(paths)}], hive_partitioning = false, union_by_name = {len(files) > 1}"
    if suffix in _PARQUET:
        reader = f"read_parquet({arguments})"
    elif suffix in _JSON:
        # With formats that fit nothing, text stays text: DuckDB would settle 01-02-03 without a word.
        formats = "dateformat = 'never %Y', timestampformat = 'never %Y'"
        reader = f"read_json({arguments}, sample_size = -1, map_inference_threshold = -1, {formats})"
    else:
        origin.separator, shared, layout = _sniff(connection, paths[0], name)
        # Given its layout, a file is not sniffed again by every query. The parts of a folder may each have their own.
        reader = f"read_csv({arguments}, {_DIALECT}{layout if len(files) == 1 else shared})"
        if len(files) == 1 and not partitions:
            origin.head = f"read_csv({arguments}, {_DIALECT}{layout}, {_GLANCE})"
    own = {column.lower() for column in connection.sql(f"FROM {reader}").columns} if partitions else ()
    selected = ", ".join(["*", *(sql for key, sql in partitions.items() if key.lower() not in own)])
    kept = size < _SMALL and suffix not in _PARQUET
    connection.execute(f"CREATE {'TABLE' if kept else 'VIEW'} given AS SELECT {selected} FROM {reader}")


def _suffix(path: Path) -> str:
    return Path(re.sub(r"\.(gz|bz2|xz|zst)$", "", path.name.lower())).suffix


def _parts(folder: Path, name: str) -> list[Path]:
    """The data files of a folder, without the markers and checksums of Spark, or the locks of Excel."""
    files = [
        file
        for file in folder.rglob("*")
        if file.is_file() and file.stat().st_size and not any(p[0] in "._~" for p in file.relative_to(folder).parts)
    ]
    files.sort(key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))
    for suffixes in (_PARQUET, _TEXT, _JSON, WORKBOOKS):
        if parts := [file for file in files if _suffix(file) in suffixes]:
            return parts
    raise InputError(f"{name} holds no Parquet, CSV or JSON files, and no workbooks.")


def _partitions(files: list[Path]) -> dict[str, str]:
    """SQL for the column of each key=value folder on the way to these files."""
    pairs = [[folder.partition("=") for folder in file.parent.parts] for file in files]
    found = [{unquote(key): unquote(value) for key, equals, value in each if equals} for each in pairs]
    columns = {}
    for key in dict.fromkeys(key for each in found for key in each if key):
        values = ", ".join(literal(each.get(key, "").replace("__HIVE_DEFAULT_PARTITION__", "")) for each in found)
        quoted = key.replace('"', '""')
        columns[key] = f'[{values}][file_index::BIGINT + 1] AS "{quoted}"'
    return columns


def _sniff(connection: Connection, path: str, name: str) -> tuple[str, str, str]:
    """The separator, options for all parts of a folder, and options for the whole layout. Both skip padded titles."""
    query = "SELECT Delimiter, Quote, Escape, NewLineDelimiter, SkipRows, Columns FROM sniff_csv({}, {})"
    dialect = f"{_DIALECT}, sample_size = {_SNIFFED_ROWS}, hive_partitioning = false, {_GLANCE}"
    separator, *marks, skipped, columns = connection.execute(query.format(path, dialect)).fetchall()[0]
    check_width(name, len(columns))
    # DuckDB reserves buffers for each column, and touches little of them.
    connection.execute(f"SET memory_limit = '{MEGABYTES + len(columns) // 3}MB'")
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
