"""Five more worlds, with jumps, counts, heavy tails and sharp edges."""

import numpy as np
from known import numbers
from world import World, always


def switch(rng, codes, chances):
    """The next label of a Markov chain, with a row of `chances` for each present one."""
    return (rng.random((len(codes), 1)) > np.cumsum(chances, 1)[codes.astype(int), :-1]).sum(1)


def maintenance() -> World:
    """A press wears in jumps, under a load that changes. Each service helps less, and a breakdown can cost a lot."""
    loads = [[0.85, 0.12, 0.03], [0.1, 0.8, 0.1], [0.05, 0.2, 0.75]]

    def start(rng, n):
        return np.c_[rng.uniform(0, 0.6, n), rng.integers(0, 3, n), rng.lognormal(0, 0.8, n), rng.integers(0, 3, n)]

    def step(rng, s, a):
        (wear, services, quote, load), n = s.T, len(s)
        wear = wear * np.choose(a, [0, 1, 1 - 0.7 * 0.65**services])
        services = np.choose(a, [0, services, np.minimum(services + 1, 5)])
        shock = (rng.random(n) < 0.02 + 0.04 * load) * rng.uniform(0.2, 0.4, n)
        wear = wear + rng.gamma(3, np.array([0.015, 0.04, 0.09])[load.astype(int)] / 3) + shock
        broke = rng.random(n) < np.where(wear > 1, 0.6, 0.002)
        costs = np.choose(a, [8 + 4 * quote + 3 * load, 0, 2 + 2 * load]) + broke * rng.lognormal(3.3, 0.8, n)
        reward = (2 + load) * np.where(wear > 0.7, 0.5, 1) - costs
        quote = quote**0.7 * rng.lognormal(0, 0.57, n)
        return np.c_[wear * ~broke, services * ~broke, quote, switch(rng, load, loads)], reward, False

    def rule(above, services, noise=0.0):
        return lambda s: always(np.where(s[:, 0] > above, np.where(s[:, 1] < services, 2, 0), 1), 3, noise)

    columns = numbers("wear", "services", "quote") | {"load": ("light", "normal", "harsh")}
    policies = {"to failure": rule(99, 0), "preventive": rule(0.6, 2), "fussy": rule(0.2, 0)}
    actions = ("replace", "run", "service")
    return World(columns, actions, start, step, rule(0.9, 1, 0.15), policies, 0.97, 1_200, 70, 61.4)


def pricing() -> World:
    """One decision among twelve prices. Demand is smooth, orders are whole, and incomes have a long tail."""
    prices = np.arange(8, 32, 2)

    def margins(s):
        income, rival, cost, day, _ = s.T[:, :, None]
        fair = 0.6 * rival + 7 * (income / 50) ** 0.6 + 2.5 * np.sin(2 * np.pi * day / 365)
        return prices - cost, 3 / (1 + np.exp((prices - fair) / 2.2))

    def start(rng, n):
        market = np.c_[rng.lognormal(3.9, 0.7, n), rng.uniform(10, 28, n), rng.uniform(4, 10, n)]
        return np.c_[market, rng.integers(0, 365, n), rng.pareto(1.5, n)]

    def step(rng, s, a):
        margin, demand = (each[np.arange(len(s)), a] for each in margins(s))
        return s, margin * rng.poisson(demand), True

    def nearest(target):
        return always(np.abs(prices - target[:, None]).argmin(1), 12)

    def behavior(s):
        weights = np.exp(-(((prices - 2 * s[:, 2:3]) / 3.5) ** 2) / 2) + 0.01
        return weights / weights.sum(1, keepdims=True)

    policies = {
        "best": lambda s: always(np.multiply(*margins(s)).argmax(1), 12),
        "match": lambda s: nearest(s[:, 1]),
        "premium": lambda s: nearest(s[:, 2] + 19),
    }
    columns = numbers("income", "rival", "cost", "day", "views")
    return World(columns, tuple(prices), start, step, behavior, policies, 1.0, 30_000, 1, 22.2)


def queue() -> World:
    """A help desk with rushes, busloads and a fine past ten waiting. Six idle columns drift, and six are fixed."""
    traffic = [[0.88, 0.1, 0.02], [0.1, 0.8, 0.1], [0.05, 0.2, 0.75]]

    def start(rng, n):
        idle = np.c_[rng.normal(0, 1, (n, 6)), rng.lognormal(0, 1, (n, 3)), rng.poisson(3, (n, 3))]
        return np.c_[rng.poisson(3, n), rng.integers(1, 4, n), rng.integers(0, 3, n), idle]

    def step(rng, s, a):
        (waiting, desks, kind), n = s[:, :3].T, len(s)
        arrivals = rng.poisson(np.array([0.8, 3, 7])[kind.astype(int)]) + 9 * (rng.random(n) < 0.03)
        served = np.minimum(waiting + arrivals, rng.binomial(3 * (a + 1), 0.6))
        left = waiting + arrivals - served
        costs = 2 * (a + 1) + 1.5 * np.maximum(a + 1 - desks, 0) + 0.4 * left + 8 * (left > 10)
        waiting = np.minimum(rng.binomial(left.astype(int), 0.93), 30)
        drifting = 0.95 * s[:, 3:9] + rng.normal(0, 0.31, (n, 6))
        return np.c_[waiting, a + 1, switch(rng, kind, traffic), drifting, s[:, 9:]], 2 * served - costs, False

    def staff(base, per_waiting, per_traffic, noise=0.0):
        return lambda s: always(np.clip(base + per_waiting * s[:, 0] + per_traffic * s[:, 2], 1, 6) - 1, 6, noise)

    columns = numbers("waiting", "desks") | {"traffic": ("quiet", "steady", "rush")}
    columns |= numbers(*(f"x{j}" for j in range(12)))
    policies = {"skeleton": staff(1, 0, 0), "responsive": staff(1, 0.25, 1.2), "four": staff(4, 0, 0)}
    actions = tuple(range(1, 7))
    return World(columns, actions, start, step, staff(1, 0.17, 0, 0.3), policies, 0.9, 1_500, 40, 11.1)


def hillcar() -> World:
    """A weak car must rock out of a valley. It is paid only at the top, and the wall behind stops it dead."""

    def start(rng, n):
        return np.c_[rng.uniform(-0.7, -0.3, n), np.zeros(n)]

    def step(rng, s, a):
        x, speed = s.T
        push = 0.001 * (a - 1) + rng.normal(0, 0.0002, len(s))
        for _ in range(2):
            speed = np.clip(speed + push - 0.0025 * np.cos(3 * x), -0.07, 0.07)
            x = np.maximum(x + speed, -1.2)
            speed = np.where(x > -1.2, speed, 0)
        return np.c_[x, speed], 100.0 * (x > 0.5), x > 0.5

    def rock(back, noise=0.0):
        return lambda s: always(np.where(s[:, 1] >= 0, 2, back), 3, noise)

    def timid(s):
        return always(np.where((s[:, 1] >= 0) | (s[:, 0] < -0.62), 2, 0), 3, 0.3)

    policies = {"rock": rock(0), "forward only": rock(1), "timid": timid}
    actions = ("back", "coast", "forward")
    return World(numbers("x", "speed"), actions, start, step, rock(0, 0.55), policies, 0.99, 600, 200, 62.4)


def dosing() -> World:
    """A drug with a narrow window, given by protocol 97% of the time. Doses get missed, and bleeds are rare."""
    doses, kidneys = np.array([0, 2, 4, 6, 8]), [[0.95, 0.05], [0.15, 0.85]]

    def start(rng, n):
        return np.c_[rng.uniform(0, 14, n), rng.uniform(50, 110, n), rng.uniform(30, 90, n), rng.random(n) < 0.25]

    def step(rng, s, a):
        (level, weight, age, kidney), n = s.T, len(s)
        absorbed = doses[a] * 75 / weight * rng.lognormal(0, 0.12, n) * (rng.random(n) > 0.08)
        level = level * np.where(kidney == 1, 0.88, 0.6) + absorbed
        bleeds = rng.random(n) < np.where(level > 13, 0.04 + 0.08 * (age > 70), 0.001)
        reward = 1.0 * ((level > 8) & (level < 13)) - 0.02 * doses[a] - 15 * bleeds
        return np.c_[level, weight, age, switch(rng, kidney, kidneys)], reward, bleeds

    def aim(target):
        def policy(s):
            needed = (target - s[:, 0] * np.where(s[:, 3] == 1, 0.88, 0.6)) * s[:, 1] / 75
            return always(np.abs(doses - needed[:, None]).argmin(1), 5)

        return policy

    def protocol(s):
        return always(3 - np.digitize(s[:, 0], [5, 9, 13]), 5, 0.04)

    columns = numbers("level", "weight", "age") | {"kidney": ("normal", "impaired")}
    policies = {"tailored": aim(10), "cautious": aim(8.5), "flat": lambda s: always(np.full(len(s), 2), 5)}
    return World(columns, tuple(doses), start, step, protocol, policies, 0.8, 4_000, 20, 4.05)


WORLDS = {each.__name__: each for each in (maintenance, pricing, queue, hillcar, dosing)}
