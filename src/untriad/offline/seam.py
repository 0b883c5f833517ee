"""What a solver that takes steps is given, and what it gives back.

With p state features and A actions there are d = p + 1 + A·p features: `x(s, a) = [φ(s), 1, φ(s) ⊗ eₐ]`, where the
block of action a starts at column p + 1 + a·p. The fixed point is that of the algorithm, with weight j decaying by
`penalty[j] + ridge·ridge_scales[j]` at every step. So with a discount, `mean(δx) = (penalty + ridge·ridge_scales)·w`.
The constant, in column p, has no penalty of either kind.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from untriad._base.arrays import Flags, Floats, Matrix
from untriad._base.status import Status
from untriad.algorithms import Algorithm

Progress = Callable[[float, float], None]  # (done, total)


@dataclass(frozen=True, eq=False)
class Steps:
    """n transitions in the log's order, as `Learner.update` takes them. Both matrices are CSR."""

    x: Matrix  # n×d
    rewards: Floats
    next_x: Matrix  # n×d, averaged under the policy; in control (n·A)×d
    terminated: Flags  # never set for average reward, where an ending leads to a start
    mask: Flags | None  # n×A, in control: the next actions to choose from, at least one in each row


class Design(Protocol):
    """A log as features. It can be iterated any number of times, in bounded memory."""

    n_rows: int
    n_features: int  # d
    n_actions: int
    constant: int  # its column, p
    penalty: Floats  # d
    ridge_scales: Floats  # d: 1, but 0 for the constant
    initial_weights: Floats  # d: a start near the answer, from a part of the log or all of it
    initial_rate: float  # likewise, for average reward

    def __iter__(self) -> Iterator[Steps]: ...


@dataclass(frozen=True, eq=False)
class Solution:
    weights: Floats  # d
    reward_rate: float | None
    status: Status


class Solver(Protocol):
    def __call__(
        self, design: Design, algorithm: Algorithm, discount: float, *, seed: int, progress: Progress | None
    ) -> Solution:
        """`algorithm.ridge` is a number by now. `discount` is 1 for a differential algorithm.

        `untriad.offline.stream.solve_stream` is one.
        """
