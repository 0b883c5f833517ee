"""If-then rules as features: one for each rule, which is 1 where that rule is the first to hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from untriad._base.arrays import Floats, Indices, Matrix
from untriad._base.errors import InputError
from untriad.features import FeatureMap, Schema
from untriad.features.maps import checked, checked_states, one_hot
from untriad.model.conditions import Among, Between, Condition, Test, holds, in_sql, in_words, literals

MAX_RULES = 256

_BETWEEN, _AMONG, _NOT_AMONG = range(3)


@dataclass(frozen=True)
class Rule:
    condition: str  # "otherwise" for the last of several, and "always" for the only one
    action: Any  # the user's label
    share: float  # of the logged decisions: those for which it is the first rule to hold


@dataclass(eq=False, repr=False)
class Rules(FeatureMap):
    kind: ClassVar[str] = "rules"
    tests: NDArray[np.int64]  # a row for each: its rule, column and kind, whether a gap passes, and how many numbers
    numbers: Floats  # of all tests in turn: the two ends, or the values
    shares: Floats  # of each rule

    def __post_init__(self) -> None:
        self.tests = checked("tests", self.tests, (None, 5), np.int64)
        self.shares, numbers = checked("shares", self.shares, (None,)), np.asarray(self.numbers)
        counts = self.tests[:, -1].tolist()
        if numbers.dtype != float or numbers.shape != (sum(counts),) or min(counts, default=0) < 0:
            raise InputError("The array 'numbers' must hold as many floats as the array 'tests' says.")
        if not 1 <= self.size <= MAX_RULES:
            raise InputError(f"There must be from 1 to {MAX_RULES} rules.")
        conditions: list[list[Test]] = [[] for _ in self.shares]
        parts = np.split(numbers, np.cumsum(counts, dtype=int))
        for (rule, column, kind, gap, _), own in zip(self.tests.tolist(), parts, strict=False):
            if not 0 <= rule < self.size - 1:
                raise InputError("A test must belong to one of the rules before the last.")
            conditions[rule].append(self._test(column, kind, gap, own))
        self.conditions = [tuple(each) for each in conditions]

    def _test(self, column: int, kind: int, gap: int, numbers: Floats) -> Test:
        labels = self.schema.categories.get(column)
        if 0 <= column < len(self.schema.columns):
            if kind == _BETWEEN and labels is None and len(numbers) == 2 and not np.isnan(numbers).any():
                return Between(column, float(numbers[0]), float(numbers[1]), bool(gap))
            known = np.isfinite(numbers) if labels is None else np.isin(numbers, np.arange(labels))
            if kind in (_AMONG, _NOT_AMONG) and known.all():
                return Among(column, tuple(numbers.tolist()), kind == _NOT_AMONG, bool(gap))
        raise InputError("The array 'tests' holds a test that does not suit the state's columns.")

    @staticmethod
    def of(schema: Schema, conditions: Sequence[Condition], shares: Floats) -> "Rules":
        """The last condition is empty."""
        rows: list[tuple[int, ...]] = []
        numbers: list[float] = []
        for rule, condition in enumerate(conditions):
            for test in condition:
                own = (test.low, test.high) if isinstance(test, Between) else test.values
                kind = _BETWEEN if isinstance(test, Between) else _NOT_AMONG if test.negated else _AMONG
                rows.append((rule, test.column, kind, test.gap, len(own)))
                numbers += own
        return Rules(schema, np.array(rows, np.int64).reshape(-1, 5), np.array(numbers, np.float64), shares)

    @property
    def size(self) -> int:
        return len(self.shares)

    def weights_of_one(self) -> tuple[FeatureMap, Floats]:
        return self, np.ones(self.size)

    def apply(self, encoded: Floats, weights: Floats) -> Floats:
        return weights[first_to_hold(self.conditions, checked_states(self.schema, encoded))]

    def _transform(self, encoded: Floats) -> Matrix:
        return one_hot(first_to_hold(self.conditions, encoded), self.shares)

    def listed(self, actions: Sequence[Any]) -> tuple[Rule, ...]:
        """With the label of each rule's action."""
        last = "otherwise" if self.size > 1 else "always"
        texts = (in_words(condition, self.schema) or last for condition in self.conditions)
        return tuple(map(Rule, texts, actions, self.shares.tolist()))

    def sql(self, actions: Sequence[Any]) -> str:
        *results, otherwise = literals(actions)
        pairs = zip(self.conditions, results, strict=False)
        whens = [f"  WHEN {in_sql(condition, self.schema)} THEN {result}" for condition, result in pairs]
        return "\n".join(["CASE", *whens, f"  ELSE {otherwise}", "END"]) if whens else otherwise


def first_to_hold(conditions: Sequence[Condition], encoded: Floats) -> Indices:
    found = np.full(len(encoded), len(conditions) - 1)
    for rule in reversed(range(len(conditions) - 1)):
        found[holds(conditions[rule], encoded)] = rule
    return found
