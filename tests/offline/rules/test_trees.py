import itertools

import numpy as np
import pytest

from untriad.features import Column, Schema
from untriad.model.conditions import holds
from untriad.model.rules import first_to_hold
from untriad.offline.rules.cuts import Labels, Thresholds, roundest
from untriad.offline.rules.explaining import Decisions
from untriad.offline.rules.fitting import RuleFitter, Visits
from untriad.offline.rules.trees import Grower


def grower_of(states, gains, leaves, labelled=(), weights=None):
    cuts = [
        Labels.fit(j, column, values, 10) if j in labelled else Thresholds.fit(j, column, values)
        for j, values in enumerate(states.T)
        for column in [Column("x", gaps=bool(np.isnan(values).any()))]
    ]
    return Grower(cuts, states, gains, np.ones(len(states)) if weights is None else weights, leaves, 1e-3)


def earned(states, gains, leaves, labelled=()):
    grower = grower_of(states, gains, leaves, labelled)
    conditions = grower.paths(grower.best(thorough=True), in_order=True)
    assert len(conditions) <= leaves
    rule = first_to_hold(conditions, states)
    return sum(gains[rule == each].sum(axis=0).max() for each in range(len(conditions)))


@pytest.mark.parametrize(
    ("low", "high", "cut"),
    [(67.2, 68.9, 68), (-0.3, 0.2, 0), (10, 20, 20), (-1.07, -0.96, -1), (1234, 1789, 1500), (0.2, 0.3, 0.3)],
)
def test_thresholds_are_round(low, high, cut):
    assert roundest(low, high) == cut


def test_a_threshold_parts_any_two_numbers():
    rng = np.random.default_rng(0)
    for low in (rng.normal(size=300) * 10.0 ** rng.integers(-300, 300, 300)).tolist():
        for high in (float(np.nextafter(low, np.inf)), low + abs(low) * rng.exponential()):
            assert low < roundest(low, high) <= high
    assert roundest(float(np.float32(0.7)), float(np.float32(0.8))) == 0.8


@pytest.mark.parametrize("order", [2, 3])
def test_columns_that_matter_only_together(order):
    """No single split of any of the twenty columns gains anything."""
    rng = np.random.default_rng(order)
    states, fresh = rng.uniform(-1, 1, (2, 3000, 20))

    def values(states):
        return np.eye(2)[(states[:, -order:] >= 0).sum(axis=1) % 2]

    sample = Decisions(Schema(tuple(Column(f"x{j}") for j in range(20))), None, states, np.zeros(3000, int), None)
    rules, weights = RuleFitter(sample, 2**order, 0).fit(values, lambda _: Visits(states, np.ones(3000), None))
    assert np.array_equal(rules.apply(fresh, weights).argmax(axis=1), values(fresh).argmax(axis=1))


@pytest.mark.parametrize("seed", range(5))
def test_one_split_is_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    states, gains = rng.integers(6, size=(200, 2)).astype(float), rng.normal(size=(200, 2))
    states[rng.random(200) < 0.2, 0] = np.nan
    sides = [(states[:, 0] < cut) | (np.isnan(states[:, 0]) & gap) for cut in range(7) for gap in (False, True)]
    sides += [np.isin(states[:, 1], some) for size in (1, 2, 3) for some in itertools.combinations(range(6), size)]
    best = max(gains[side].sum(axis=0).max() + gains[~side].sum(axis=0).max() for side in sides)
    assert earned(states, gains, 2, labelled=[1]) == pytest.approx(best)


def test_rules_in_order_and_regions_divide_the_states_alike():
    rng = np.random.default_rng(0)
    states = rng.integers(8, size=(600, 3)).astype(float)
    states[rng.random(states.shape) < 0.1] = np.nan
    grower = grower_of(states, rng.normal(size=(600, 3)), 12, labelled=[2], weights=rng.random(600))
    tree = grower.best(thorough=False)
    rule = first_to_hold(grower.paths(tree, in_order=True), states)
    assert tree.size == 12
    for place, region in enumerate(grower.paths(tree, in_order=False)):
        assert np.array_equal(holds(region, states), rule == place)
