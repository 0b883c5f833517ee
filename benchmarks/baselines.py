"""The time of a step of the slowest baseline, and of a rule of your own, beside that of `td`."""

import time
from functools import partial

from timing import fastest, one_core, report  # isort: skip

import untriad as ut
from untriad.algorithms import BASELINES

STEPS = 1_000_000


class OwnTD(ut.Algorithm):
    state_values = True

    @staticmethod
    def rule(t):
        return ut.update(x=t.rho * (t.reward + t.discount * t.next_target_value - t.value))


def main():
    problems = {"dense": ut.random_problem(50, 2, 32, seed=0), "tabular": ut.random_problem(50, 2, seed=0)}
    kinds = (ut.TD, OwnTD, *BASELINES)
    with one_core():
        for label, problem in problems.items():
            algorithms = [kind(step_size=0.001, ridge=0.0) for kind in kinds]
            jobs = (partial(ut.simulate, problem, algorithm, steps=STEPS) for algorithm in algorithms)
            td, own, *others = (each * 1e9 / STEPS for each in fastest(*jobs, clock=time.process_time))
            slowest, name = max(zip(others, (kind.name for kind in BASELINES), strict=True))
            report(f"`simulate`, {label}, the slowest baseline (`{name}`)", slowest, td, "`td`")
            report(f"`simulate`, {label}, TD as a rule of your own", own, td, "`td`")


if __name__ == "__main__":
    main()
