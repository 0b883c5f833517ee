"""Several policies' values from one log, and their differences."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from untriad._base.errors import unknown
from untriad._base.strict_json import strict
from untriad.offline.differences import difference
from untriad.offline.result import Estimate, Measured

LOGGED = "logged"


@dataclass(frozen=True, eq=False)
class Comparison:
    """`estimates` has each policy by its name, and last the policy that made the log, as "logged"."""

    estimates: Mapping[str, Estimate]

    def difference(self, first: str, second: str = LOGGED) -> Measured:
        """How much more `first` earns than `second`. The interval is paired, so it is often far tighter than theirs."""
        for name in (first, second):
            if name not in self.estimates:
                raise unknown("policy", name, self.estimates)
        return difference(self.estimates[first], self.estimates[second])

    def to_dict(self) -> dict[str, Any]:
        """Every estimate, and the difference of every pair, as strict JSON holds them."""
        pairs = combinations(self.estimates, 2)
        differences = [{"first": a, "second": b} | vars(self.difference(a, b)) for a, b in pairs]
        estimates = {name: each.to_dict() for name, each in self.estimates.items()}
        return strict({"estimates": estimates, "differences": differences})
