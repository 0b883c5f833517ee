"""A few rules in place of a learned policy.

What rules lose against that policy is the sum of their actions' shortfalls in its action values, over the states that
the rules themselves visit (Kakade and Langford 2002). So they are fitted where the policy goes, and then again where
they go too (Ross, Gordon and Bagnell 2011).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from untriad._base.arrays import Flags, Floats, Indices
from untriad.model.conditions import Condition
from untriad.model.rules import Rules, first_to_hold
from untriad.offline.result import Estimate
from untriad.offline.rules.explaining import Decisions, Values, correlations, shuffled_losses
from untriad.offline.rules.trees import Grower

_ROWS, _CELLS = 8000, 2**21  # of the states from each source
_PRICE = 0.001  # of a rule, as a share of what all the rules in the world would gain over one action
_RANKINGS, _RANKED = 24, 3  # that are considered under masks; the places in each that are its own
_LABELS = 200  # the commonest of a column; the others go together
_LOGGED = 0.1  # the weight of the logged states, in case a policy goes elsewhere than is thought
_BELOW = 1e-9  # of the values' size: enough to lose a tie


class Visits(NamedTuple):
    states: Floats
    weights: Floats
    allowed: Flags | None

    @staticmethod
    def joined(parts: list["Visits"]) -> "Visits":
        return Visits._make(None if each[0] is None else np.concatenate(each) for each in zip(*parts, strict=True))

    def thinned(self, count: int, total: float, rng: np.random.Generator) -> "Visits":
        """About `count` states at most, the heavy ones for certain, with weights that add up to `total`."""
        weights = self.weights / (self.weights.sum() or 1.0)
        chances = np.minimum(count * weights, 1) if np.count_nonzero(weights) > count else np.sign(weights)
        rows = np.flatnonzero(rng.random(len(weights)) < chances)
        allowed = None if self.allowed is None else self.allowed[rows]
        return Visits(self.states[rows], total * weights[rows] / chances[rows], allowed)


class ValuedRules(NamedTuple):
    features: Rules
    weights: Floats
    estimate: Estimate  # of each fold's own rules, on the episodes that they never saw


Visiting = Callable[[Values | None], Visits]  # where the greedy policy of some values goes; for None, the logged one


@dataclass(frozen=True, eq=False)
class RuleFitter:
    sample: Decisions
    count: int
    seed: int

    def fit(self, values: Values, visiting: Visiting) -> tuple[Rules, Floats]:
        """The rules, and for each the actions' mean values in its states."""
        rng, sample = np.random.default_rng(self.seed), self.sample
        rows = min(_ROWS, _CELLS // (len(sample.schema.columns) + values(sample.states[:1]).shape[1]))
        logged = visiting(None).thinned(rows // 2, _LOGGED, rng)
        seen = Visits.joined([logged, visiting(values).thinned(rows, (1 - _LOGGED) / 3, rng)])
        probes = rng.choice(len(seen.states), rows, p=seen.weights / seen.weights.sum())
        states, allowed = seen.states[probes], None if seen.allowed is None else seen.allowed[probes]
        if (reliance := shuffled_losses(values, states, allowed)) is None:
            reliance = correlations(states, values(states))
        first = self._fitted(values, seen, reliance, thorough=False)
        own = visiting(self.preferences(*first)).thinned(rows, (1 - _LOGGED) * 2 / 3, rng)
        return self._fitted(values, Visits.joined([seen, own]), reliance, thorough=True)

    def preferences(self, rules: Rules, weights: Floats) -> Values:
        """In states as the log encodes them."""
        return lambda states: weights[first_to_hold(rules.conditions, self.sample.for_rules(states))]

    def _fitted(self, values: Values, visits: Visits, reliance: Floats, *, thorough: bool) -> tuple[Rules, Floats]:
        sample, states, worth = self.sample, self.sample.for_rules(visits.states), values(visits.states)
        allowed = np.ones(worth.shape, bool) if visits.allowed is None else visits.allowed
        gains = worth if allowed.all() else _of_rankings(worth, allowed, visits.weights)
        grower = Grower(sample.cuts(reliance, _LABELS), states, gains, visits.weights, self.count, _PRICE)
        conditions = grower.paths(grower.best(thorough=thorough), in_order=True)

        def means(conditions: list[Condition]) -> Floats:
            return _mean_values(first_to_hold(conditions, states), len(conditions), worth, allowed, visits.weights)

        if allowed.all():
            conditions = _needed(conditions, means(conditions).argmax(axis=1), states)
        used = np.bincount(first_to_hold(conditions, sample.for_rules(sample.states)), minlength=len(conditions))
        return Rules.of(sample.schema, conditions, used / used.sum()), means(conditions)


def _of_rankings(worth: Floats, allowed: Flags, weights: Floats) -> Floats:
    """Under masks a rule is a ranking of the actions. This is what each of the likely rankings earns in each state."""
    overall = np.argsort(-_mean_values(np.zeros(len(worth), np.intp), 1, worth, allowed, weights)[0], kind="stable")
    heads, which = np.unique(np.argsort(-worth, axis=1, kind="stable")[:, :_RANKED], axis=0, return_inverse=True)
    common = heads[np.argsort(-np.bincount(which.ravel(), weights), kind="stable")[:_RANKINGS]]
    rankings = (np.append(head, overall) for head in (*common, *overall[:_RANKINGS]))
    everyone = np.arange(len(worth))
    return np.column_stack([worth[everyone, each[allowed[:, each].argmax(axis=1)]] for each in rankings])


def _mean_values(rule: Indices, count: int, worth: Floats, allowed: Flags, weights: Floats) -> Floats:
    """An action is judged against the best one, in the states that allow it. If none does, it comes last."""
    best = worth.max(axis=1, where=allowed, initial=-np.inf)
    members = (rule == np.arange(count)[:, None]) * weights
    masses, levels = members @ allowed, members @ best / np.maximum(members.sum(axis=1), 1e-300)
    shortfalls = members @ (allowed * (best[:, None] - worth)) / np.maximum(masses, 1e-300)
    last = shortfalls.max(axis=1, keepdims=True) + _BELOW * (np.abs(worth).max() or 1.0)
    return levels[:, None] - np.where(masses > 0, shortfalls, last)


def _needed(conditions: list[Condition], actions: Indices, states: Floats) -> list[Condition]:
    """Without the rules whose states the later ones would treat alike."""
    kept, chosen = list(range(len(conditions))), actions[first_to_hold(conditions, states)]
    for rule in reversed(kept[:-1]):
        others = [each for each in kept if each != rule]
        if (actions[others][first_to_hold([conditions[each] for each in others], states)] == chosen).all():
            kept = others
    return [conditions[each] for each in kept]
