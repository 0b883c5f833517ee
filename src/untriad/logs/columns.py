"""A whole table in memory, for policy tables and states to predict for."""

from collections.abc import Collection
from typing import Any

import numpy as np

from untriad.logs.amounts import as_amounts, spelt_as_labels
from untriad.logs.cells import Cells, survey
from untriad.logs.tables import Field, Table, open_table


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
    kept = {column.strip().casefold() for column in as_text}
    with open_table(source, name, decimal) as table:
        used = [field for field in table.fields if _is_needed(field, needed)]
        found = survey(table, [part for field in used for part in table.spread(field)])
        found = [_read(table, cells, cells.field.name.casefold() in kept) for cells in found]
        readings = [(c.integer if c.whole else c.number) if c.numeric else c.text for c in found]
        selected = ", ".join(f"{sql} AS v{i}" for i, sql in enumerate([*readings, "true"]))
        # A row of gaps is a state like any other, unless the whole row is empty.
        cells = " OR ".join(f"trim({field.sql}::VARCHAR) <> ''" for field in table.fields if _is_plain(field, used))
        arrays = table.connection.execute(f"SELECT {selected} FROM source WHERE {cells or 'true'}").fetchnumpy()
    *values, rows = arrays.values()
    columns = {field.name: np.full(len(rows), None) for field in table.fields if field not in used}
    for each, array in zip(found, values, strict=True):
        data, missing = np.ma.getdata(array), np.ma.getmaskarray(array)
        gap: Any = np.nan if each.numeric else None
        columns[each.field.name] = np.where(missing, gap, data) if missing.any() else data
    return columns


def _is_needed(field: Field, needed: Collection[str] | None) -> bool:
    """Whether this is one of the columns, a list that holds one, or a part of a list that is named as one."""
    own = f"{field.name.casefold()}_"
    names = (f"{name.strip().casefold()}_" for name in needed or ())
    return needed is None or any(name.startswith(own) or own.rstrip("_0123456789") + "_" == name for name in names)


def _is_plain(field: Field, used: list[Field]) -> bool:
    return field in used or field.typed or field.type == "VARCHAR"


def _read(table: Table, cells: Cells, as_text: bool) -> Cells:
    hashes = cells.numeric and not (cells.whole or cells.points) and spelt_as_labels(table, cells)
    if (as_text and not cells.field.typed) or cells.codes or hashes:
        return cells._replace(numbers=0)
    return as_amounts(table, [cells])[0] if cells.words == cells.numerals else cells
