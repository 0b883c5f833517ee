"""A test of one of a state's columns: on encoded states, in words, and in SQL. The three must agree on every value."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from untriad._base.arrays import Flags, Floats
from untriad._base.errors import InputError
from untriad.features import Column, Schema


@dataclass(frozen=True)
class Between:
    """low <= x < high."""

    column: int
    low: float
    high: float
    gap: bool  # whether a gap passes

    def holds(self, values: Floats) -> Flags:
        return ((self.low <= values) & (values < self.high)) | (np.isnan(values) & self.gap)

    def both(self, other: "Between") -> "Between":
        return Between(self.column, max(self.low, other.low), min(self.high, other.high), self.gap and other.gap)

    def words(self, column: Column) -> str:
        name, low, high = column.name, numeral(self.low), numeral(self.high)
        if self.low >= self.high:
            return f"{name} is missing" if self.gap else "never"
        if self.low == -math.inf and self.high == math.inf:
            return f"{name} is {'anything' if self.gap else 'not missing'}"
        text = f"{name} >= {low}" if self.high == math.inf else f"{name} < {high}"
        text = f"{low} <= {text}" if math.isfinite(self.low) and math.isfinite(self.high) else text
        return f"({text} or missing)" if self.gap else text

    def sql(self, column: Column) -> str:
        name = identifier(column.name)
        if self.low >= self.high:
            return _or_null(name, None, self.gap)
        ends = [
            f"{name} {sign} {literal(end)}" for sign, end in ((">=", self.low), ("<", self.high)) if abs(end) < math.inf
        ]
        return _or_null(name, " AND ".join(ends) or f"{name} IS NOT NULL", self.gap)


@dataclass(frozen=True)
class Among:
    """x is one of some encoded values or, if `negated`, none of them. A new label is none of them."""

    column: int
    values: tuple[float, ...]
    negated: bool
    gap: bool  # whether a gap in a number passes; in a category, a gap is a label like any other

    def holds(self, values: Floats) -> Flags:
        return np.where(np.isnan(values), self.gap, np.isin(values, self.values) != self.negated)

    def both(self, other: "Among") -> "Among":
        listing, rest = sorted((self, other), key=lambda each: each.negated)
        first, second = set(listing.values), set(rest.values)
        values = first | second if listing.negated else first - second if rest.negated else first & second
        return Among(self.column, tuple(sorted(values)), listing.negated, self.gap and other.gap)

    def words(self, column: Column) -> str:
        labels, gap = self._labels(column)
        names = [repr(each) if isinstance(each, str | bool) else numeral(each) for each in labels]
        names += ["missing"] * (gap != self.negated)
        if not names:
            return f"{column.name} is anything" if self.negated else "never"
        if len(names) == 1:
            return f"{column.name} is {'not ' * self.negated}{names[0]}"
        return f"{column.name} is {'none' if self.negated else 'one'} of {{{', '.join(names)}}}"

    def sql(self, column: Column) -> str:
        name, (labels, gap) = identifier(column.name), self._labels(column)
        every = column.labels or ()
        if gap != self.negated and "" not in every and any(isinstance(each, str) for each in every):
            labels.append("")  # it is read as a gap
        if not labels:
            return _or_null(name, f"{name} IS NOT NULL" if self.negated else None, gap)
        return _or_null(name, f"{name} {'NOT ' * self.negated}IN ({', '.join(literals(labels))})", gap)

    def _labels(self, column: Column) -> tuple[list[Any], bool]:
        """The user's own values but for a gap, and whether a gap passes."""
        if column.labels is None:
            return list(self.values), self.gap
        labels = [column.labels[int(each)] for each in self.values]
        return [each for each in labels if each is not None], (None in labels) != self.negated


Test = Between | Among
Condition = tuple[Test, ...]  # all must hold


def joined(condition: Condition, test: Test) -> Condition:
    """With one more test, which is merged into any of its kind on the same column."""
    for place, known in enumerate(condition):
        if known.column == test.column and type(known) is type(test):
            return (*condition[:place], known.both(test), *condition[place + 1 :])  # type: ignore[arg-type]
    return (*condition, test)


def holds(condition: Condition, encoded: Floats) -> Flags:
    passed = np.ones(len(encoded), bool)
    for test in condition:
        passed &= test.holds(encoded[:, test.column])
    return passed


def in_words(condition: Condition, schema: Schema) -> str:
    return " and ".join(test.words(schema.columns[test.column]) for test in condition)


def in_sql(condition: Condition, schema: Schema) -> str:
    return " AND ".join(test.sql(schema.columns[test.column]) for test in condition) or "1 = 1"


def numeral(number: float) -> str:
    return repr(number).removesuffix(".0")


def identifier(name: str) -> str:
    return _quoted(name, '"')


def literals(labels: Iterable[Any]) -> Sequence[str]:
    """A column of SQL has one type, so among texts a number is text too."""
    labels = list(labels)
    texts = any(isinstance(each, str) for each in labels)
    return [literal(str(each) if texts and each is not None else each) for each in labels]


def literal(value: Any) -> str:
    if isinstance(value, str):
        return _quoted(value, "'")
    if value is None or isinstance(value, bool):
        return "NULL" if value is None else str(value).upper()
    text = numeral(value)
    # Without an exponent it is a decimal, and a long one need not round to the same float.
    return f"{text}e0" if len(text) > 15 and "." in text and "e" not in text else text


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the null character in {text!r:.60}.")
    return mark + text.replace(mark, 2 * mark) + mark


def _or_null(name: str, test: str | None, gap: bool) -> str:
    if test is None:
        return f"{name} IS NULL" if gap else "1 = 0"
    return f"({test} OR {name} IS NULL)" if gap else test
