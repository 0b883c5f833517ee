"""Data frames and dicts of arrays. A column that cannot be read matters only if it is used."""

from collections import Counter
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from untriad._base.errors import InputError, optional
from untriad.logs.database import Connection
from untriad.logs.sources.origin import MAX_COLUMNS, Origin, check_width


def attach_frame(connection: Connection, source: Any, origin: Origin) -> None:
    """Define `given`."""
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {name: source[name] for name in source.dtype.names}
    if isinstance(source, Mapping):
        source = flat_arrays(_in_sequence(source), origin)
    elif hasattr(source, "collect_schema"):
        source = _of_polars(source.lazy().collect(), origin)
    elif not hasattr(source, "columns"):
        kind = type(source).__name__
        raise InputError(f"{origin.name} must be a path, a data frame or a dict of arrays, not {kind}.")
    elif hasattr(source, "iloc"):
        source = _of_pandas(source, origin)
    connection.register("given", source)


def _in_sequence(arrays: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """A replay buffer of Stable-Baselines3 has an axis for its environments. Their steps go one after another."""
    shape: Any = getattr(arrays.get("dones"), "shape", ())
    if len(shape) != 2 or "next_observations" not in arrays:
        return arrays
    flat = {name: array for key, value in arrays.items() for name, array in leaves(str(key), value).items()}
    return {
        name: array.swapaxes(0, 1).reshape(shape[0] * shape[1], -1)
        if getattr(array, "shape", ())[:2] == shape
        else array
        for name, array in flat.items()
    }


def _of_polars(frame: Any, origin: Origin) -> Any:
    optional("pyarrow", "polars")  # DuckDB reads Polars through Arrow
    polars = optional("polars", "polars")
    for name, dtype in frame.schema.items():
        if str(dtype) in ("Int128", "UInt128", "Float16"):
            frame = frame.cast({name: polars.String})
        elif any(odd in str(dtype) for odd in ("Object", "Int128", "Float16")):
            origin.unusable[name] = f"holds values of type {dtype}"
    return frame.drop(*origin.unusable)


def _of_pandas(frame: Any, origin: Origin) -> Any:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:  # indexed by episode or time
        frame = frame.reset_index(levels, allow_duplicates=True)
    frame, usable = frame.copy(deep=False), []
    for j, (name, column) in enumerate(frame.items()):
        dtype = getattr(column.dtype, "categories", column).dtype
        first = column.iloc[column.notna().argmax()] if dtype == "O" and len(column) else None
        if dtype.kind == "c" or (isinstance(first, np.ndarray) and first.dtype.kind in "cV"):
            origin.unusable[str(name)] = "holds values that are neither real numbers nor text"
            continue
        if isinstance(first, np.ndarray) and first.ndim != 1:
            frame.isetitem(j, column.map(np.ravel, na_action="ignore"))
        elif hasattr(column, "sparse") or (isinstance(dtype, np.dtype) and not _scanned(dtype)):
            frame.isetitem(j, _scannable(np.asarray(column)))
        elif dtype.kind == "O" and str(dtype) not in ("object", "str", "string") and "pyarrow" not in str(dtype):
            frame.isetitem(j, column.astype(object).map(str, na_action="ignore"))  # periods, intervals
        usable.append(j)
    return frame.iloc[:, usable] if origin.unusable else frame


def _scanned(dtype: np.dtype) -> bool:
    return dtype.isnative and dtype not in (np.float16, np.longdouble)


def _scannable(array: np.ndarray) -> np.ndarray:
    """In a type that DuckDB scans."""
    if np.ma.isMaskedArray(array):
        array = np.where(np.ma.getmaskarray(array), np.array(None), np.ma.getdata(array))
    if array.dtype.kind == "O" and all(isinstance(cell, Real) for cell in array.flat):
        array = np.array(array.tolist())
    if array.dtype.kind in "Mm":
        return array.astype(f"{array.dtype.kind}8[us]")
    if array.dtype.kind == "S":
        return np.char.decode(array, "utf-8", "backslashreplace")
    if array.dtype.kind not in "biuf":
        return np.array(["" if cell is None else str(cell) for cell in array.flat]).reshape(array.shape)
    if _scanned(array.dtype):
        return array
    return array.astype(np.float64 if array.dtype.kind == "f" else array.dtype.newbyteorder("="))


def leaves(name: str, value: Any) -> dict[str, Any]:
    """The arrays of a nested dict, as name_key."""
    if not isinstance(value, Mapping):
        return {name: value}
    return {leaf: array for key, part in value.items() for leaf, array in leaves(f"{name}_{key}", part).items()}


def flat_arrays(arrays: Mapping[Any, Any], origin: Origin) -> dict[str, np.ndarray]:
    """Columns of the commonest length. An array of n×k gives name_0, name_1, …; n×1 is plain."""
    found: dict[str, np.ndarray] = {}
    for key, value in (pair for name, each in arrays.items() for pair in leaves(str(name), each).items()):
        try:
            array = np.asanyarray(value)
            if array.dtype.kind == "O" and array.size and np.ndim(array.flat[0]):
                array = np.asarray(array.tolist())
        except ValueError:
            origin.unusable[key] = "has rows that differ in length"
            continue
        if array.ndim == 0 or array.size == 0:
            origin.unusable[key] = "is empty or a single value; it needs an entry for each row"
        elif (width := array.size // len(array)) > MAX_COLUMNS:
            origin.unusable[key] = f"has {width:,} columns; the limit is {MAX_COLUMNS:,}"
        else:
            found[key] = array.reshape(len(array), -1)
    if not found:
        key, fault = next(iter(origin.unusable.items()), ("", ""))
        raise InputError(f"{origin.name}: {key!r} {fault}." if fault else f"{origin.name} is empty.")
    ((length, _),) = Counter(map(len, found.values())).most_common(1)
    columns: dict[str, np.ndarray] = {}
    for key, rows in found.items():
        if len(rows) != length:
            origin.unusable[key] = f"has {len(rows):,} rows and others have {length:,}; the arrays need one length"
            continue
        names = [key] if rows.shape[1] == 1 else [f"{key}_{i}" for i in range(rows.shape[1])]
        columns |= zip(names, map(np.ascontiguousarray, _scannable(rows).T), strict=True)
        check_width(origin.name, len(columns))
    return columns
