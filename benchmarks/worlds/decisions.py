"""`compare` and `horizon` with defaults, on the worlds of score.py and in its units.

`differences` compares each world's policies, the logged one, and a twin of the first that follows the logger a tenth
of the time. `horizons` values the policies over 1 step, 12 steps and the log's whole length.
"""

import argparse
import time
from functools import cache
from itertools import combinations

import numpy as np
from score import SETS, WORLDS

import untriad as ut


def policies_of(name):
    world = WORLDS[name]
    first = next(iter(world.policies.values()))
    return world.policies | {"twin": lambda states: 0.9 * first(states) + 0.1 * world.behavior(states)}


@cache
def earnings(name, policy):
    """The mean discounted reward at each step."""
    world = WORLDS[name]
    acting = world.behavior if policy == "logged" else policies_of(name)[policy]
    limit = world.limit if world.discount == 1 else max(int(7 / (1 - world.discount)), world.limit)
    episodes = min(4_000_000 // min(limit, 150), 1_000_000)
    steps = world._roll(acting, episodes, limit, 10**6)
    return np.array([world.discount**t * step[5].sum() / episodes for t, step in enumerate(steps)])


def truths(name, policies, horizon=None):
    found = {each: earnings(name, each)[:horizon].sum() for each in (*policies, "logged")}
    return found, np.ptp(list(found.values()))


def differences(name, seed):
    world, policies = WORLDS[name], policies_of(name)
    given, frame = {key: world.for_untriad(each) for key, each in policies.items()}, world.log(seed)
    given["uniform"], first, began = "uniform", next(iter(policies)), time.process_time()
    ut.evaluate(frame, given[first], discount=world.discount)
    one, began = time.process_time() - began, time.process_time()
    found = ut.compare(frame, given, discount=world.discount)
    five, (worths, spread), held = time.process_time() - began, truths(name, policies), []
    for pair in combinations(worths, 2):
        low, high = found.difference(*pair).interval
        held.append(low - 0.01 * spread <= worths[pair[0]] - worths[pair[1]] <= high + 0.01 * spread)
    unpaired = np.hypot(*(np.ptp(found.estimates[each].interval) for each in (first, "twin")))
    narrowed = np.ptp(found.difference(first, "twin").interval) / unpaired
    return {"held": np.mean(held), "twins' width over unpaired": narrowed, "time of five over one": five / one}


def horizons(name, seed):
    world, scores = WORLDS[name], {}
    log = ut.read_log(world.log(seed))
    for label, horizon in (("1", 1), ("12", 12), ("all", world.limit)):
        (worths, spread), rows = truths(name, world.policies, horizon), []
        spread = max(spread, 1e-3 * abs(worths["logged"]))  # the policies may all earn the same at first
        for each, policy in world.policies.items():
            found = ut.evaluate(log, world.for_untriad(policy), discount=world.discount, horizon=horizon)
            low, high = found.interval
            held = low - 0.01 * spread <= worths[each] <= high + 0.01 * spread
            rows.append((abs(found.value - worths[each]) / spread, held, (high - low) / 2 / spread))
        scores |= {
            f"{label}: {key}": each for key, each in zip(("error", "held", "half"), np.mean(rows, 0), strict=True)
        }
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("differences", "horizons"))
    parser.add_argument("worlds", nargs="*", default=["known"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    options, rows = parser.parse_args(), []
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for name in (name for each in options.worlds for name in SETS.get(each, [each])):
        found = [globals()[options.job](name, seed) for seed in seeds]
        rows.append({key: np.mean([each[key] for each in found]) for key in found[0]})
        print(f"{name:12}", *(f"{key} {value:.3f}" for key, value in rows[-1].items()), sep="  ", flush=True)
    print(f"{'mean':12}", *(f"{key} {np.mean([row[key] for row in rows]):.3f}" for key in rows[0]), sep="  ")


if __name__ == "__main__":
    main()
