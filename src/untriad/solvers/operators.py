"""The expected update while the policies are held still, for a problem's transitions and a log's sums alike.

With the Gram matrix C, the cross moments N, the rewards' sums b and the penalty P, a slow target network moves along
`θ̇ = (C + P)⁻¹(b + Nθ) − θ`. Only products with these matrices are needed.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np

from untriad._base.arrays import Floats
from untriad._base.status import Status
from untriad.algorithms import Algorithm, Periodic
from untriad.solvers import krylov


class Operator(ABC):
    """The update under the policies that `weights` call for."""

    weights: Floats

    @property
    @abstractmethod
    def rewards(self) -> Floats:
        """b."""

    @abstractmethod
    def gram(self, weights: Floats) -> Floats:
        """C·weights."""

    @abstractmethod
    def cross(self, weights: Floats) -> Floats:
        """N·weights."""

    @abstractmethod
    def regress(self, sums: Floats) -> Floats:
        """(C + P)⁻¹·sums."""

    @abstractmethod
    def solve(self, apply: krylov.Map, right: Floats, accuracy: float) -> krylov.Solved:
        """`krylov.solve`, in the norm that suits `residual`."""

    def residual(self, weights: Floats, rewards: Floats | float, damping: float = 0.0) -> Floats:
        """`θ̇ − damping·θ`, or any fixed multiple of that by a regular matrix."""
        return self.regress(rewards + self.cross(weights)) - (1 + damping) * weights

    @cached_property
    def pull(self) -> Floats:
        return self.residual(self.weights, self.rewards)

    def step(self, stride: float, accuracy: float) -> krylov.Solved:
        """An implicit step of that length in the target's time. An infinite one ends at the fixed point."""
        solved = self.solve(lambda move: -self.residual(move, 0.0, 1 / stride), self.pull, accuracy)
        return replace(solved, point=self.weights + solved.point)

    def evaluated(self, stride: float) -> Floats:
        """A step of control. It may be rough, or even fall short, since the next residual judges it."""
        return self.step(stride, 1e-3).point


def decisive(eigenvalues: np.ndarray, algorithm: Algorithm) -> tuple[float, complex]:
    """The margin of stability, given the eigenvalues of M in `θ̇ = c − Mθ`, and the eigenvalue that sets it."""
    if not len(eigenvalues):
        return 1.0, 1.0
    margins = 1 - np.abs(1 - eigenvalues) if isinstance(algorithm.target, Periodic) else eigenvalues.real
    margins = np.where(np.abs(margins) <= 1e-12 * np.abs(eigenvalues), 0, margins)  # an undamped oscillation
    worst = margins.argmin()
    return float(margins[worst]), complex(eigenvalues[worst])


def status_of(margin: float, *, settled: bool = True) -> Status:
    """How a run with this margin ends. A margin that could not be computed is NaN, and shows neither outcome."""
    if margin <= 0:
        return Status.DIVERGED
    return Status.CONVERGED if settled and margin > 0 else Status.UNSETTLED
