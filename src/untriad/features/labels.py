"""The users' own names for categories and actions."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from untriad._base.errors import InputError
from untriad.features.numerals import CODE

Label = str | int | float | bool | None


def plain_labels(name: str, values: Iterable[Any]) -> tuple[Label, ...]:
    """Distinct labels as values that JSON holds. Any other, such as a date, becomes its text."""
    labels = tuple(map(_plain, values))
    if len(set(labels)) < len(labels):
        raise InputError(f"The labels of {name} must all differ.")
    return labels


def _plain(value: Any) -> Label:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if isinstance(value, Label) else str(value)


def label_array(labels: tuple[Label, ...]) -> NDArray[Any]:
    """Numbers of one type as a numeric array, and anything else as objects, so that no label is converted."""
    if {type(label) for label in labels} in ({int}, {float}, {bool}):
        array = np.array(labels)
        if array.dtype.kind != "f" or isinstance(labels[0], float):
            return array
    return np.array(labels, dtype=object)


def label_at(labels: NDArray[Any], indices: NDArray[Any]) -> NDArray[Any]:
    """The labels at `indices`, with None for -1."""
    return (np.append(labels.astype(object), [None]) if (indices < 0).any() else labels)[indices]


class LabelIndex(dict[Any, int]):
    """Each label's position, or -1. Files lose types, so failing an exact match 2, 2.0 and "2" are the same label.

    "007" is not 7. But a spreadsheet drops the zeros, so the number 7 finds "007" if there is no other match.
    """

    def __init__(self, labels: tuple[Label, ...]) -> None:
        super().__init__({label: index for index, label in enumerate(labels)})
        self._untyped: dict[Any, list[int]] = {}
        self._labels = labels

    def __missing__(self, value: Any) -> int:
        if not self._untyped:
            untyped: dict[Any, list[int]] = {}
            for index, label in enumerate(self._labels):
                untyped.setdefault(_untyped(label), []).append(index)
            self._untyped = untyped
        found = self._untyped.get(_untyped(value), [])
        if isinstance(value, str) and value != value.strip():
            return self[value.strip()]
        if isinstance(value, str) and re.fullmatch(CODE, value):
            return -1
        if isinstance(value, str) and not isinstance(_untyped(value), str | bool):  # among texts, "007" and "7" differ
            found = [index for index in found if not isinstance(self._labels[index], str)]
        if len(found) > 1:
            first, second = (self._labels[index] for index in found[:2])
            raise InputError(f"{value!r} could be the label {first!r} or {second!r}. Give the labels as text.")
        return found[0] if found else -1


def _untyped(value: Any) -> Any:
    value = _plain(value)
    if isinstance(value, str):
        for parse in () if "_" in value else (int, float):  # Python would read "1_12" as 112
            try:
                return parse(value)
            except ValueError:
                continue
        return {"true": True, "false": False, "": None}.get(value.lower(), unicodedata.normalize("NFC", value))
    return value
