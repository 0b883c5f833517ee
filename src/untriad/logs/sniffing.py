"""Judging columns from their first rows, so that one scan can both read and check them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from untriad.features import numerals
from untriad.logs.amounts import points_in_doubt
from untriad.logs.cells import Cells, cast
from untriad.logs.roles import FLAGS
from untriad.logs.tables import Field, Table

_LABELLED = ("state", "next_state", "action", "episode", "policy_column")
_WORDS = 20  # different ones that a column of states must start with, unless it has fewer
_INTEGER, _CODE = re.compile("-?[1-9][0-9]*|0"), re.compile(f" *({numerals.CODE}) *")
_WORD = re.compile(r"^[^\W\d_]|[^\W\d_]{2}|\d[-/:]\d.*[-/:]\d")  # or a date or a time


def sniff(table: Table, fields: dict[str, list[Field]]) -> dict[tuple[str, int], Cells]:
    """By role and position, what `survey` would say of each field whose first rows leave no doubt."""
    keys = [(role, i) for role, parts in fields.items() for i in range(len(parts))]
    flat = [fields[role][i] for role, i in keys]
    found = {
        (role, i): cells
        for (role, i), field, values in zip(keys, flat, table.sample(flat), strict=True)
        if (cells := _labels(field, role, values) or _numbers(table, field, role, f"parsed_{role}_{i}", values))
    }
    # Words in a state or its next state are weighed against the true count of numbers in both.
    pair = [role for role in ("state", "next_state") if role in fields]
    return {key: c for key, c in found.items() if key[0] not in pair or all((role, key[1]) in found for role in pair)}


def _labels(field: Field, role: str, values: Sequence[Any]) -> Cells | None:
    """One word makes text of actions, episodes or times. In a state, it may stand for a gap among numbers."""
    if role in ("state", "next_state"):
        starts = list(dict.fromkeys(values))[:_WORDS]
        worded = len(starts) > 1 and all(map(_is_word, starts))
    else:
        worded = role in ("action", "episode", "time") and _is_word(values[0])
    return Cells(field, "NULL::DOUBLE", words=len(values)) if worded else None


def _is_word(cell: Any) -> bool:
    if not isinstance(cell, str) or not _WORD.search(cell := cell.strip()):
        return False
    return not (cell.lower() in (*numerals.GAPS, "inf", "-inf", "infinity") or numerals.is_numeral(cell))


def _numbers(table: Table, field: Field, role: str, name: str, values: Sequence[Any]) -> Cells | None:
    distinct, whole, small, exact = set(values), True, True, ""
    if role in FLAGS and all(str(value).lower() in ("true", "false") for value in distinct):
        parsed, proof = cast(field, "BOOLEAN"), f"{name} IS NOT NULL"
    else:
        try:
            numbers = np.array(list(distinct), dtype=float)
        except ValueError:
            return None
        largest = abs(numbers).max()
        if not largest < 9.2e18:  # NaN too
            return None
        whole, small = bool((numbers == np.trunc(numbers)).all()), bool(largest < 2e9)
        pointed = not field.typed and any("." in text for text in distinct)
        doubt = (pointed or (role == "reward" and not field.typed)) and points_in_doubt(table, values)
        if doubt and pointed and role not in FLAGS:
            return None
        # Nothing rests on rewards being whole, and their first fraction may come late.
        whole &= role != "reward" or doubt
        spelt = not field.typed and (role in _LABELLED or doubt)  # so that its text counts, and not just its value
        cell, bound = f"{field.sql}::VARCHAR", "2e9" if small else "9.2e18"
        if whole and small and field.typed and "INT" in field.type:
            parsed, proof = cast(field, "INTEGER"), f"{name} IS NOT NULL"
        elif whole and spelt and all(map(_INTEGER.fullmatch, distinct)):
            # A label such as 007 is another text once it has been a number.
            parsed, proof = cast(field, "INTEGER" if small else "BIGINT"), f"{name}::VARCHAR = {cell}"
        elif spelt and any(map(_CODE.fullmatch, distinct)):
            return None
        elif whole:
            parsed, proof = cast(field), f"{name} = trunc({name}) AND abs({name}) < {bound}"
            if spelt:
                if not all("." in text for text in distinct):
                    return None
                proof += f" AND contains({cell}, '.')"
        else:
            parsed, proof = cast(field), f"isfinite({name})"
        if pointed and numerals.points_may_group(distinct):  # a later 512 would raise the doubt
            proof += f" AND (contains({cell}, '.') OR abs({name}) < 100)"
        exact = f"{name}::INTEGER" if small else ""
    facts: dict[str, Any] = {"whole": whole, "small": small, "full": True, "exact": exact, "proof": proof}
    return Cells(field, f"{name}::DOUBLE", len(values), parsed=f"{parsed} AS {name}", **facts)
