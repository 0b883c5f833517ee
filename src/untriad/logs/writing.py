"""Writing a query's rows to a file."""

import os
from pathlib import Path

import duckdb

from untriad._base.errors import InputError
from untriad.logs.tables import literal

_FORMATS = {".csv": "csv", ".tsv": "csv, DELIMITER '\t'", ".csv.gz": "csv, COMPRESSION gzip", ".parquet": "parquet"}


def format_of(path: str | os.PathLike[str]) -> str:
    """The options of COPY for a log of this name."""
    for suffix, form in _FORMATS.items():
        if os.fspath(path).lower().endswith(suffix):
            return form
    raise InputError(f"Cannot write {path}: the name must end in one of {', '.join(_FORMATS)}.")


def copy_to(connection: duckdb.DuckDBPyConnection, query: str, path: Path, form: str) -> None:
    """A failure is an OSError, which `files.replacing` turns into a message."""
    try:
        connection.execute(f"COPY ({query}) TO {literal(str(path.absolute()))} (FORMAT {form})")
    except duckdb.IOException as error:
        raise OSError(str(error)) from None
