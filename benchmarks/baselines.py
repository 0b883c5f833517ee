"""The time of a step of each baseline beside that of `td`, and of a rule of your own."""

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
            td, *others = fastest(*(lambda a=a, p=problem: ut.simulate(p, a, steps=STEPS) for a in algorithms))
            for kind, time in zip(kinds[1:], others, strict=True):
                report(f"`{kind.name}`, {label}", time * 1e9 / STEPS, td * 1e9 / STEPS, "`td`")


if __name__ == "__main__":
    main()
