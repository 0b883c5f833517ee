"""Judging columns of plain numbers from their first rows, so that one scan can both read and check them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from untriad.logs.cells import Cells, cast, typed
from untriad.logs.tables import Field, Table

FLAGS = ("terminated", "truncated", "mask", "next_mask")
_SAMPLE_CELLS = 2**14


def presume(table: Table, fields: dict[str, list[Field]]) -> dict[tuple[str, int], Cells]:
    """By role and position, what `survey` would say of each field that starts with a number in every row."""
    keys = [(role, i) for role, parts in fields.items() for i in range(len(parts))]
    flat = [fields[role][i] for role, i in keys]
    selected = ", ".join(field.sql if typed(field) else f"{field.sql}::VARCHAR" for field in flat)
    rows = table.connection.execute(f"SELECT {selected} FROM source LIMIT {max(200, _SAMPLE_CELLS // len(flat))}")
    found = {
        (role, i): cells
        for (role, i), field, values in zip(keys, flat, zip(*rows.fetchall(), strict=True), strict=True)
        if (cells := _judge(field, role, f"parsed_{role}_{i}", values))
    }
    # Words in a state or its next state are weighed against the true count of numbers in both.
    pair = [role for role in ("state", "next_state") if role in fields]
    return {key: c for key, c in found.items() if key[0] not in pair or all((role, key[1]) in found for role in pair)}


def _judge(field: Field, role: str, name: str, values: Sequence[Any]) -> Cells | None:
    whole = small = True
    if role in FLAGS and all(str(value).lower() in ("true", "false") for value in set(values)):
        parsed, proof = cast(field, "BOOLEAN"), f"{name} IS NOT NULL"
    else:
        try:
            numbers = np.array(values, dtype=float)
        except ValueError:
            return None
        largest = abs(numbers).max()
        if not largest < 9.2e18:  # NaN too
            return None
        # Nothing rests on rewards being whole, and their first fraction may come late.
        whole, small = role != "reward" and bool((numbers == np.trunc(numbers)).all()), bool(largest < 2e9)
        bound = "2e9" if small else "9.2e18"
        if whole and small and typed(field) and "INT" in field.type:
            parsed, proof = cast(field, "INTEGER"), f"{name} IS NOT NULL"
        elif whole:
            parsed, proof = cast(field), f"{name} = trunc({name}) AND abs({name}) < {bound}"
        else:
            parsed, proof = cast(field), f"isfinite({name})"
    return Cells(field, f"{name}::DOUBLE", len(values), 0, 0, 0, whole, small, True, f"{parsed} AS {name}", proof)
