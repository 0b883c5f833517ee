"""How often runs diverge on hostile problems: with all defaults, and as the classic algorithms.

Usage: python benchmarks/hostile.py [PROBLEMS [STEPS]]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import timing  # noqa: F401 (keeps BLAS to one thread)

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from streams import learn_from_stream

import untriad as ut
from untriad.algorithms import make_algorithm
from untriad.problems import hostile_problem

NAMES = (
    "q-evaluation",
    "td",
    "q-learning",
    "gradient-q-learning",
    "differential-q-evaluation",
    "differential-q-learning",
)


def statuses(name, steps, seed):
    problem, classic = hostile_problem(seed), make_algorithm(name, ridge=0.0, no_target=True)
    return (
        ut.simulate(problem, name, steps=steps, seed=seed)[0].status,
        learn_from_stream(problem, name, steps, seed).status,
        learn_from_stream(problem, classic, steps, seed).status,
    )


def main(problems=1000, steps=100_000):
    print("| algorithm | `simulate` | `Learner` | no target, no ridge |\n|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        for name in NAMES:
            # The automatic settings were tuned on seeds below 5,000.
            results = pool.map(partial(statuses, name, steps), range(5000, 5000 + problems), chunksize=20)
            counts = [str(column.count("diverged")) for column in zip(*results, strict=True)]
            print(f"| `{name}` | {' | '.join(counts)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
