"""Several policies' values from one log, and their differences."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

from untriad._base.errors import unknown
from untriad._base.strict_json import strict
from untriad.offline.differences import difference
from untriad.offline.result import Estimate, Measured
from untriad.reports.findings import LOGGED, Findings
from untriad.reports.terminal import as_text, comparison_lines

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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

    @property
    def findings(self) -> Findings:
        return Findings(self.estimates, difference)

    def __str__(self) -> str:
        return as_text(comparison_lines(self.findings))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page. It replaces an earlier report, but no other file."""
        from untriad.reports.page import write_page

        write_page(path, self.findings)

    def plot(self, path: Any = None) -> "Figure":
        """Each policy's value, and its gain over the logged one. It is saved if `path` is given."""
        from untriad.plots.estimate import plot_findings

        return plot_findings(self.findings, path)

    def to_dict(self) -> dict[str, Any]:
        """The verdict, every estimate, and the difference of every pair, as strict JSON holds them."""
        pairs = combinations(self.estimates, 2)
        differences = [{"first": a, "second": b} | vars(self.difference(a, b)) for a, b in pairs]
        estimates = {name: each.to_dict() for name, each in self.estimates.items()}
        findings = self.findings
        verdict = {"verdict": findings.verdict(), "winner": findings.winner, "cautions": findings.cautions()}
        return strict(verdict | {"estimates": estimates, "differences": differences})
