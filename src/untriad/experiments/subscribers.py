"""A made-up subscription business. Its log is the manual's example, and any policy's true value can be simulated.

Each month a subscriber pays for their plan, and may then cancel. They are likelier to if they watch little, which a
discount offsets, or have open complaints, which a call settles. Both offers cost money, and the region plays no part.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from untriad._base.arrays import Floats
from untriad._base.errors import whole
from untriad._base.files import replacing
from untriad.logs.database import connect, copy_to, format_of
from untriad.logs.sources.frames import flat_arrays
from untriad.logs.sources.origin import Origin
from untriad.policies.exploration import draw_each

Columns = dict[str, Any]

OFFERS = np.array(["none", "discount", "call"])
_PLANS, _PRICES, _PLAN_SHARES = np.array(["basic", "plus", "family"]), np.array([10.0, 25, 45]), (0.4, 0.35, 0.25)
_REGIONS = np.array(["north", "south", "west"])
_REBATE, _COST_OF_CALL = 0.3, 8.0
_LOGGED_MONTHS = 13  # a year of decisions, and the states that they led to
_MOST_CUSTOMERS = 1_000_000


def example_log(path: str | os.PathLike[str], *, customers: int = 3000, seed: int = 0) -> None:
    """Write a simulated log of subscribers and their retention offers, as .csv, .tsv, .csv.gz or .parquet.

    A row is one `customer` in one `month`. The state is `plan`, `region`, `hours` and `complaints`. The staff chose
    `offer` with the probability `propensity`; then came `revenue`, and perhaps `cancelled`. `proposal` is another
    policy's offer: a call to whoever has a complaint.
    """
    form = format_of(path)
    customers, seed = whole("customers", customers, high=_MOST_CUSTOMERS), whole("seed", seed, 0)
    found = list(months(staff, customers, _LOGGED_MONTHS, seed))
    columns = {name: np.concatenate([month[name] for month in found]) for name in found[0]}
    columns["proposal"] = np.where(columns["complaints"] > 0, "call", "none")
    with connect() as connection, replacing(Path(path)) as scratch:
        connection.register("months", flat_arrays(columns, Origin("the log")))
        copy_to(connection, "FROM months ORDER BY customer, month", scratch, form)


def staff(state: Columns) -> Floats:
    """The logged policy's chance of each offer. It favours those at risk, so averages by offer mislead."""
    idle = _idleness(state["hours"])
    leanings = np.column_stack([np.ones(len(idle)), 0.8 * idle, 0.6 * (state["complaints"] > 0)])
    return softmax(leanings, axis=1)


def months(policy: Callable[[Columns], Floats], customers: int, count: int, seed: int) -> Iterator[Columns]:
    """Each month's rows, for the customers who are left. `policy` gives each one's chances of the `OFFERS`."""
    random = np.random.default_rng(seed)
    ids, plan = np.arange(1, customers + 1), random.choice(len(_PLANS), customers, p=_PLAN_SHARES)
    region, habit = random.choice(_REGIONS, customers), random.normal(size=customers)
    complaints = random.poisson(0.3, customers)
    for month in range(1, count + 1):
        hours = (12 * np.exp(0.7 * habit)).round(1)
        state = {"plan": _PLANS[plan], "region": region, "hours": hours, "complaints": complaints}
        chances = policy(state)
        offer = draw_each(chances, random)
        discounted, called = offer == 1, offer == 2
        unsettled = np.where(called, 0, complaints)
        risk = expit(-4 + 2.6 * _idleness(hours) * ~discounted + 1.6 * np.minimum(unsettled, 2))
        stays = random.random(len(ids)) >= risk
        yield {
            "customer": ids,
            "month": np.full(len(ids), month),
            **state,
            "offer": OFFERS[offer],
            "propensity": chances[np.arange(len(ids)), offer].round(4),
            "revenue": (_PRICES[plan] * (1 - _REBATE * discounted) - _COST_OF_CALL * called).round(2),
            "cancelled": ~stays,
        }
        ids, plan, region = ids[stays], plan[stays], region[stays]
        habit = 0.8 * habit[stays] + 0.6 * random.normal(size=len(ids))
        complaints = random.binomial(unsettled[stays], 0.5) + random.poisson(0.2, len(ids))
        if not len(ids):
            return


def _idleness(hours: Floats) -> Floats:
    return expit((8 - hours) / 1.2)
