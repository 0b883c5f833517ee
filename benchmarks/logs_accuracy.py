"""How close `evaluate` and `learn` come to the truth, and how often their intervals hold it.

python benchmarks/logs_accuracy.py intervals
python benchmarks/logs_accuracy.py safety
python benchmarks/logs_accuracy.py differences
python benchmarks/logs_accuracy.py sepsis FOLDER

FOLDER holds the model of the `icu-sepsis` package as problem.npz, whose `policy` is the half-optimal one, and
extras.npz with the arrays `clinicians`, `optimal` and `measurements`.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import untriad as ut
from untriad.problems import optimal_values, policy_values

Case = tuple[str, Callable[[int], ut.Log], Any, dict[str, Any], float]

LOGGERS, SIZES = ("uniform", "arbitrary", "softmax", "80% best"), (300, 1500, 10_000)


def bandit(chances: np.ndarray, behavior: np.ndarray, rows: int) -> Callable[[int], ut.Log]:
    def make(seed: int) -> ut.Log:
        rng = np.random.default_rng(seed)
        states = rng.integers(len(chances), size=rows)
        actions = rng.choice(len(behavior), rows, p=behavior)
        clicks = (rng.random(rows) < chances[states, actions]).astype(float)
        return ut.read_log(state=states, action=actions, reward=clicks, one_step=True)

    return make


def cases() -> Iterator[Case]:
    def logs(problem: ut.Problem, **size: Any) -> Callable[[int], ut.Log]:
        return lambda seed: ut.write_log(problem, seed=seed, **size)

    rng = np.random.default_rng(0)
    steps = 0.8 * rng.dirichlet(np.full(12, 0.3), (13, 3))
    steps = np.concatenate([steps, np.full((13, 3, 1), 0.2)], axis=2)
    ending = ut.Problem(steps, rng.normal(size=(13, 3)), 1.0, terminal=np.arange(13) == 12)
    best = optimal_values(ending)
    yield "episodic, γ = 1, 300 episodes", logs(ending, episodes=300), best.policy, {"discount": 1}, best.value
    endless = ut.random_problem(20, 3, seed=1, successors=4)
    best = optimal_values(endless)
    yield (
        "cut off at 20 steps, γ = 0.9",
        logs(endless, episodes=200, time_limit=20),
        best.policy,
        {"discount": 0.9},
        best.value,
    )
    best = optimal_values(endless, True)
    yield "one stream of 3,000 steps", logs(endless, steps=3000), best.policy, {"average_reward": True}, best.value
    queue = ut.load_problem("access-control")
    best = optimal_values(queue, True)
    yield "access-control, 20,000 steps", logs(queue, steps=20_000), best.policy, {"average_reward": True}, best.value
    chances, skewed = rng.uniform(0, 0.01, (3, 20)), 0.75 ** np.arange(20) + 0.005
    yield (
        "clicks at 0.5%, skewed log",
        bandit(chances, skewed / skewed.sum(), 10_000),
        "uniform",
        {"discount": 1},
        chances.mean(),
    )
    chances = rng.uniform(0, 1, (400, 4))
    greedy = np.eye(4)[chances.argmax(axis=1)]
    yield (
        "400 contexts, 5 rows a cell",
        bandit(chances, np.full(4, 0.25), 8000),
        greedy,
        {"discount": 1},
        chances.max(axis=1).mean(),
    )


def intervals(logs: int) -> None:
    print("| logs | held the truth | half-width | root-mean-square error |\n|---|---|---|---|")
    for name, make, policy, options, truth in cases():
        found = [ut.evaluate(make(seed), policy, **options) for seed in range(logs)]
        values, low, high = np.array([(each.value, *each.interval) for each in found]).T
        held, error = np.sum((low <= truth) & (truth <= high)), np.sqrt(np.mean((values - truth) ** 2))
        print(f"| {name} | {held} of {logs} | {np.mean(high - low) / 2:.2g} | {error:.2g} |", flush=True)


def safety(logs: int, first: int, features: str) -> None:
    """Each log has a random problem of its own. Gains are shares of what the best policy gains over the logger."""
    print("| logger | rows | mean gain | harms | improvement claimed | its interval held |\n|---|---|---|---|---|---|")
    for logger, rows in product(LOGGERS, SIZES):
        found = []
        for seed in range(first, first + logs):
            rng = np.random.default_rng(seed)
            problem, behavior = random_logger(logger, rng, seed)
            best, (states, actions) = optimal_values(problem), behavior.shape
            chosen = partial(mixtures, rng.normal(size=(states, states))) if features == "mixed" else features
            model = ut.learn(noisy(problem, behavior, rows, seed), discount=problem.discount, features=chosen)
            policy = np.eye(actions)[model.predict(np.arange(states)).astype(int)]
            logged = policy_values(problem, behavior).value
            gain, improvement = policy_values(problem, policy).value - logged, model.estimate.improvement
            assert improvement is not None
            share, (low, high) = gain / (best.value - logged), improvement.interval
            found.append((share, share < -0.05, low > 0, low <= gain <= high))
        mean, (harms, claims, held) = np.mean(found, axis=0)[0], np.sum(found, axis=0)[1:].astype(int)
        print(f"| {logger} | {rows:,} | {mean:.2f} | {harms} of {logs} | {claims} | {held} |", flush=True)


def random_logger(kind: str, rng: np.random.Generator, seed: int) -> tuple[ut.Problem, np.ndarray]:
    states, actions = int(rng.integers(5, 60)), int(rng.integers(2, 7))
    problem = ut.random_problem(states, actions, seed=seed, successors=int(rng.integers(1, 6)))
    best = optimal_values(problem).policy
    odds = {
        "uniform": np.ones((states, actions)),
        "arbitrary": rng.dirichlet(np.full(actions, 0.5), states) + 0.01,
        "softmax": np.exp(2 * best + rng.normal(size=(states, actions))),
        "80% best": 0.8 * best + 0.2 / actions,
    }[kind]
    return problem, odds / odds.sum(axis=1, keepdims=True)


def differences(logs: int, first: int) -> None:
    """For each pair of policies: the logs whose interval held, and its median width as a share of the unpaired one."""
    pairs = [("best", "logged"), ("best", "uniform"), ("best", "90% best"), ("best", "one changed"), ("near", "logged")]
    print("| logger | rows |", " | ".join(map(" − ".join, pairs)), "|\n|" + "---|" * (2 + len(pairs)))
    for logger, rows in product(LOGGERS, SIZES):
        found = []
        for seed in range(first, first + logs):
            problem, behavior = random_logger(logger, np.random.default_rng(seed), seed)
            best, uniform = optimal_values(problem).policy, np.full_like(behavior, 1 / behavior.shape[1])
            policies = {
                "best": best,
                "uniform": uniform,
                "90% best": 0.9 * best + 0.1 * uniform,
                "one changed": np.vstack([np.roll(best[0], 1), best[1:]]),
                "near": 0.9 * behavior + 0.1 * best,
            }
            truths = {
                name: policy_values(problem, each).value for name, each in (policies | {"logged": behavior}).items()
            }
            both = ut.compare(
                noisy(problem, behavior, rows, seed), policies, discount=problem.discount, features="tabular"
            )
            for one, other in pairs:
                low, high = both.difference(one, other).interval
                unpaired = np.hypot(*(np.ptp(both.estimates[each].interval) for each in (one, other)))
                found.append((low <= truths[one] - truths[other] <= high, (high - low) / unpaired))
        held, widths = np.reshape(found, (logs, len(pairs), 2)).T
        cells = (
            f"{a:.0f} of {logs}, {b:.2f}" for a, b in zip(held.sum(axis=1), np.median(widths, axis=1), strict=True)
        )
        print(f"| {logger} | {rows:,} |", " | ".join(cells), "|", flush=True)


def mixtures(table: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Dense features that can tell every state from the others."""
    return table[np.nan_to_num(states[:, 0].astype(float)).astype(int)]


def noisy(problem: ut.Problem, behavior: np.ndarray, rows: int, seed: int) -> ut.Log:
    """Episodes of 20 steps, whose rewards have up to twice as much noise as their means have spread."""
    log, rng = (
        ut.write_log(problem, episodes=rows // 20, time_limit=20, behavior=behavior, seed=seed),
        np.random.default_rng([seed, 1]),
    )
    steps, decode = next(log.chunks(log.n_rows)), log.schema.columns[0].decode
    return ut.read_log(
        state=decode(steps.states[:, 0]),
        action=np.array(log.actions)[steps.actions],
        reward=steps.rewards + rng.uniform(0, 2) * problem.rewards.std() * rng.normal(size=log.n_rows),
        next_state=decode(steps.next_states[:, 0]),
        terminated=steps.terminated,
        episode=steps.episode,
    )


def baselines(log: ut.Log, policy: np.ndarray, behavior: np.ndarray) -> tuple[float, float]:
    """Weighted importance sampling with the true propensities, and the fixed point of tabular FQE and LSTD."""
    rows, count = next(log.chunks(log.n_rows)), policy.shape[1]
    states, following = (
        log.schema.columns[0].decode(each[:, 0]).astype(int) for each in (rows.states, rows.next_states)
    )
    actions, starts = np.array(log.actions)[rows.actions], np.flatnonzero(rows.first)
    ratios = np.multiply.reduceat(policy[states, actions] / behavior[states, actions], starts)
    sampled = ratios @ np.add.reduceat(rows.rewards, starts) / ratios.sum()
    shares = policy[states, actions] / np.bincount(states * count + actions)[states * count + actions]
    chain = sparse.coo_array((shares * ~rows.terminated, (states, following)), (len(policy),) * 2).toarray()
    paid = np.bincount(states, shares * rows.rewards, len(policy))
    return sampled, np.linalg.solve((1 + 1e-9) * np.eye(len(policy)) - chain, paid)[states[starts]].mean()


def sepsis(folder: Path, logs: int, first: int) -> None:
    problem, extras = ut.load_problem(folder / "problem.npz"), np.load(folder / "extras.npz")
    behavior, count = extras["clinicians"], problem.n_actions
    uniform = np.full_like(behavior, 1 / count)
    policies = {
        "clinicians": behavior,
        "half-optimal": problem.policy,
        "optimal": extras["optimal"],
        "uniform": uniform,
    }
    truths = np.array([policy_values(problem, each).value for each in policies.values()])
    found = np.zeros((logs, len(policies), 5))
    for seed in range(logs):
        log = ut.write_log(problem, episodes=50_000, behavior=behavior, seed=first + seed)
        for place, policy in enumerate(policies.values()):
            estimate = ut.evaluate(log, policy, discount=1)
            found[seed, place] = estimate.value, *baselines(log, policy, behavior), *estimate.interval
    errors = found - truths[:, None]
    for name, each in zip(policies, errors.transpose(1, 2, 0), strict=True):
        worst, held = np.sort(np.abs(each[0]))[:-4:-1].round(4), np.sum((each[3] <= 0) & (each[4] >= 0))
        print(f"{name}: worst errors {worst}; held {held} of {logs}")
    print(
        "root-mean-square error of untriad, WIS, and FQE or LSTD:", np.sqrt((errors**2).mean(axis=(0, 1)))[:3].round(4)
    )
    for features, measured in (("tabular", None), ("linear", extras["measurements"])):
        for seed in range(min(logs, 3)):
            log = ut.write_log(problem, episodes=50_000, behavior=behavior, measurements=measured, seed=first + seed)
            model = ut.learn(log, discount=1, features=features)
            actions = model.predict(np.arange(problem.n_states) if measured is None else measured).astype(int)
            worth, claim = policy_values(problem, np.eye(count)[actions]).value, model.estimate
            reported = f"{claim.value:.3f} {np.round(claim.interval, 3)}"
            print(f"learn, {features}: worth {worth:.3f}, reported {reported}, {claim.status}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=["intervals", "safety", "differences", "sepsis"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument("--logs", type=int)
    parser.add_argument("--first-seed", type=int, default=0, help="of all but the intervals' logs")
    parser.add_argument("--features", default="tabular", choices=["tabular", "mixed"], help="in the safety study")
    options = parser.parse_args()
    if options.study == "intervals":
        intervals(options.logs or 100)
    elif options.study == "safety":
        safety(options.logs or 40, options.first_seed, options.features)
    elif options.study == "differences":
        differences(options.logs or 40, options.first_seed)
    else:
        sepsis(options.folder, options.logs or 20, options.first_seed)
