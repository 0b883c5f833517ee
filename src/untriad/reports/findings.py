"""What the estimates from one log show together, and the verdict that they allow."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from statistics import NormalDist

from untriad.reports.wording import Digits, Estimate, LearnedModel, Measured, limits, listed, percent

LOGGED = "logged"
NOTABLE = 0.01  # the share of decisions, uncovered or beyond the log, above which a reader is told
UNRESTRICTED = "unrestricted"
_ALL_PAIRS = 4  # with more policies, only the leader is set against each of the others


@dataclass(frozen=True, eq=False)
class Findings:
    """`estimates` are by name. Without one for the logged policy, a gain over it is a policy's own `improvement`."""

    estimates: Mapping[str, Estimate]
    difference: Callable[[Estimate, Estimate], Measured] | None = None  # needed for several estimates

    @property
    def common(self) -> Estimate:
        """Any estimate, for what they all share."""
        return next(iter(self.estimates.values()))

    @cached_property
    def ranked(self) -> list[str]:
        """The policies but for the logged one, from the highest value down."""
        values = {name: each.value for name, each in self.estimates.items() if name != LOGGED}
        return sorted(values, key=lambda name: math.inf if math.isnan(values[name]) else -values[name])

    @property
    def candidates(self) -> list[str]:
        """The policies that the verdict picks from."""
        return self.ranked

    @cached_property
    def gains(self) -> dict[str, Measured]:
        """Over the logged policy, in the order of `ranked`, where they are known."""
        if LOGGED in self.estimates:
            return {name: self._between(name, LOGGED) for name in self.ranked}
        return {name: gain for name in self.ranked if (gain := self.estimates[name].improvement) is not None}

    @cached_property
    def leads(self) -> dict[str, dict[str, Measured]]:
        """How much more a policy earns than each of those below it. Of many, only the best is set against the rest."""
        pairs = list(combinations(self.ranked, 2))
        if len(self.ranked) > _ALL_PAIRS:
            best = self.winner or self.ranked[0]
            pairs = [(best, name) for name in self.ranked if name != best]
        leads: dict[str, dict[str, Measured]] = {}
        for first, second in pairs:
            leads.setdefault(first, {})[second] = self._between(first, second)
        return leads

    @cached_property
    def digits(self) -> Digits:
        leads = (each for over in self.leads.values() for each in over.values())
        return Digits.of([*self.estimates.values(), *self.gains.values(), *leads])

    @cached_property
    def winner(self) -> str | None:
        """Of the policies that surely beat the logged one, that with the highest value."""
        return next((name for name in self.candidates if name in self.gains and self.sign(self.gains[name]) > 0), None)

    def sign(self, found: Measured, among: int | None = None) -> int:
        """1 or -1 if a difference is sure even as the pick `among` so many, by default the policies (Bonferroni)."""
        quantile = NormalDist().inv_cdf
        wider = quantile(1 - 0.025 / (among or len(self.candidates))) / quantile(0.975)
        low, high = found.interval
        centre, half = (low + high) / 2, (high - low) / 2 * wider
        rounding = 1e-9 * abs(self.common.logged_value)
        return int(centre - half > rounding) - int(centre + half < -rounding)

    def _between(self, first: str, second: str) -> Measured:
        assert self.difference is not None
        return self.difference(self.estimates[first], self.estimates[second])

    def cautions(self) -> list[str]:
        """Each one once, gravest first. One that does not hold for every policy says for which it does."""
        places: dict[str, dict[str, int]] = {}
        for name, each in self.estimates.items():
            for place, text in enumerate(each.cautions):
                places.setdefault(text, {})[_called(name)] = place
        return [
            text if len(names) == len(self.estimates) else f"{listed([*names], len(names))}: {text}"
            for text, names in sorted(places.items(), key=lambda item: max(item[1].values()))
        ]

    def notes(self) -> list[str]:
        """What the table of values does not say by itself."""
        beyond = [each.beyond_log for each in self.estimates.values() if not math.isnan(each.beyond_log)]
        notes = []
        if max(beyond, default=0) > NOTABLE:
            notes.append(
                f"{'Up to ' * (len(beyond) > 1)}{percent(max(beyond))} of a policy's decisions come later in an "
                "episode than any logged one. That part of its value assumes that things go on as they did."
            )
        if len(self.candidates) > 1:
            notes.append(
                f"The verdict allows for picking the best of {len(self.candidates)} policies. The numbers do not, "
                "so the best one's lead tends to be a little too large."
            )
        return [*notes, limits(self.common, "An interval")]

    def verdict(self) -> str:
        """One sentence, which claims no more than the intervals show."""
        valued = [name for name in self.candidates if math.isfinite(self.estimates[name].value)]
        if not self.candidates and math.isfinite(self.common.value):
            return f"The logged policy earns {self._told(self.common)}."
        if not valued:
            return "The log gives no value, so there is no verdict."
        best, digits = self.winner or valued[0], self.digits
        name, gain = self._subject(best), self.gains.get(best)
        opening = name[0].upper() + name[1:]
        if gain is None or not math.isfinite(gain.value):
            earns, logged = self._told(self.estimates[best]), digits.number(self.common.logged_value)
            return f"{opening} earns an estimated {earns}, and the logged policy earned {logged}."
        if self.winner is not None:
            more = f"{digits.number(gain.value)} more than the logged policy (95% interval {digits.span(gain)})"
            return f"{opening} earns {more}{self._over_the_others(best)}."
        told, worse = self._told(gain, signed=True), all(self.sign(self.gains[each]) < 0 for each in self.candidates)
        if len(self.candidates) == 1:
            claim = f"{opening} earns less than" if worse else f"The log cannot tell {name} from"
            return f"{claim} the logged policy: the difference is {told}."
        if worse:
            return f"Every policy here earns less than the logged one; the closest is {name}, at {told}."
        luck = f", which the best of {len(self.candidates)} could reach by luck" if gain.interval[0] > 0 else ""
        return f"No policy is shown to beat the logged one; the highest is {name}, at {told}{luck}."

    def _subject(self, name: str) -> str:
        return _called(name)

    def _over_the_others(self, best: str) -> str:
        others = [name for name in self.candidates if name != best]
        if rivals := [_called(name) for name in others if self.sign(self._between(best, name)) <= 0]:
            return f", but it is not shown to beat {listed(rivals)}"
        if len(others) > 1:
            return ", and more than every other policy here"
        return f", and more than {_called(others[0])}" if others else ""

    def _told(self, found: Measured, *, signed: bool = False) -> str:
        value, span = self.digits.number(found.value, signed=signed), self.digits.span(found, signed=signed)
        return f"{value} (95% interval {span})"

    def fit(self) -> list[str]:
        """How the values were reached, with the range of whatever differs among the policies."""
        common, every = self.common, self.estimates.values()

        def spanned(name: str, form: str) -> str:
            ends = (end(getattr(each, name) for each in every) for end in (min, max))
            return " to ".join(dict.fromkeys(format(end, form) for end in ends))

        statuses = " or ".join(dict.fromkeys(each.status for each in every))
        shrinkage = (
            f"Shrinkage of each action toward its state's value, in observations: {spanned('shrinkage', '.4g')}."
        )
        return [
            f"Status: {statuses} ({common.algorithm}, {common.solver} solver).",
            f"Features: {common.n_features:,}, {common.features}.",
            f"Ridge: {spanned('ridge', '.3g')}. {max(every, key=lambda each: each.ridge).ridge_reason}",
            "The value is doubly robust, and cross-fitted by episode." if common.features == "learned" else shrinkage,
        ]


@dataclass(frozen=True, eq=False)
class LearnedFindings(Findings):
    """The verdict is on the model's own policy, which is the first of the `estimates`."""

    model: LearnedModel = None

    @cached_property
    def ranked(self) -> list[str]:
        return list(self.estimates)

    @property
    def candidates(self) -> list[str]:
        return self.ranked[:1]

    def _subject(self, name: str) -> str:
        return "the learned policy" if self.model.rules is None else f"the policy of {name}"


def _called(name: str) -> str:
    return f'"{name}"'
