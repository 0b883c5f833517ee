"""The rules that the paper's are compared with. By default each runs as published: no target network, and no ridge.

Here `δ = R + γx'ᵀw − xᵀw`, and h, the second weight vector, is the engine's u.
"""

import math
from dataclasses import dataclass, field
from typing import Literal

from untriad._base.errors import number
from untriad.algorithms.base import ADDED, Algorithm, Control
from untriad.algorithms.rule import Transition, Update, update
from untriad.algorithms.schedules import Auto, Target


@dataclass(frozen=True, kw_only=True)
class Classic(Algorithm):
    """An algorithm whose defaults leave the deadly triad alone."""

    ridge: float | Auto = 0.0
    target: Target = None


@dataclass(frozen=True, kw_only=True)
class _TwoVectors(Classic):
    aux_step_size: float | Literal["same"] = "same"  # of h

    gradient = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.aux_step_size != "same":
            number("aux_step_size", self.aux_step_size, above=True)


@dataclass(frozen=True, kw_only=True)
class _Regularized(_TwoVectors):
    beta: float = field(default=1.0, metadata=ADDED)  # the ridge on h

    def __post_init__(self) -> None:
        super().__post_init__()
        number("beta", self.beta)

    @staticmethod
    def rule(t: Transition) -> Update:
        return _corrected(t, t.settings.beta)


@dataclass(frozen=True, kw_only=True)
class _SemiGradientDifferential(Classic):
    rate_ratio: float = 1.0  # κ: the step size of r̄ over that of w

    differential = True

    def __post_init__(self) -> None:
        super().__post_init__()
        number("rate_ratio", self.rate_ratio, above=True)

    @staticmethod
    def rule(t: Transition) -> Update:
        error = t.rho * (td_error(t) - t.reward_rate)
        return update(x=error, reward_rate=error, rate_step_size=t.settings.rate_ratio * t.step_size)


def td_error(t: Transition) -> float:
    return t.reward + t.discount * t.next_value - t.value


def _aux_step(t: Transition) -> float:
    return t.step_size if math.isnan(t.settings.aux_step_size) else t.settings.aux_step_size


def _corrected(t: Transition, beta: float) -> Update:
    error, correction = t.rho * td_error(t), -t.rho * t.discount * t.aux_value
    return update(x=error, next_x=correction, aux=error - t.aux_value, aux_decay=beta, aux_step_size=_aux_step(t))


def tdc(t: Transition) -> Update:
    return _corrected(t, 0.0)


class GTD2(_TwoVectors):
    """`w += αρ(x − γx')xᵀh`; `h += αₕ(ρδ − xᵀh)x` (Sutton et al. 2009)."""

    name = "gtd2"
    state_values = True

    @staticmethod
    def rule(t: Transition) -> Update:
        pull = t.rho * t.aux_value
        return update(
            x=pull, next_x=-t.discount * pull, aux=t.rho * td_error(t) - t.aux_value, aux_step_size=_aux_step(t)
        )


class TDC(_TwoVectors):
    """`w += αρ(δx − γ(xᵀh)x')`, with h as in `GTD2` (Sutton et al. 2009)."""

    name = "tdc"
    rule = staticmethod(tdc)
    state_values = True


class TDRC(_Regularized, TDC):
    """`TDC` with `h += αₕ((ρδ − xᵀh)x − βh)` (Ghiassian et al. 2020)."""

    name = "tdrc"


@dataclass(frozen=True, kw_only=True)
class GreedyGQ(_TwoVectors, Control):
    """`TDC` on action values, with x' the next pair that is greedy under w (Maei et al. 2010)."""

    name = "greedy-gq"
    rule = staticmethod(tdc)


@dataclass(frozen=True, kw_only=True)
class QRC(_Regularized, GreedyGQ):
    """`GreedyGQ` with h as in `TDRC` (Ghiassian et al. 2020)."""

    name = "qrc"


class EmphaticTD(Classic):
    """`w += αMρδx`, where `M ← γρM + 1` with the last step's γ and ρ, from 1 in each episode (Sutton et al. 2016)."""

    name = "emphatic-td"
    state_values = True

    @staticmethod
    def rule(t: Transition) -> Update:
        emphasis = t.rho * (t.memory + 1.0)
        return update(x=emphasis * td_error(t), memory=0.0 if t.ends else t.discount * emphasis)


class ResidualGradient(Classic):
    """`w += αρδ(x − γx')` (Baird 1995). It is biased where transitions are random."""

    name = "residual-gradient"
    state_values = True
    gradient = True

    @staticmethod
    def rule(t: Transition) -> Update:
        error = t.rho * td_error(t)
        return update(x=error, next_x=-t.discount * error)


class SemiGradientDifferentialTD(_SemiGradientDifferential):
    """`w += αρδx`; `r̄ += καρδ`, with `δ = R − r̄ + x'ᵀw − xᵀw`."""

    name = "semi-gradient-differential-td"
    state_values = True


@dataclass(frozen=True, kw_only=True)
class SemiGradientDifferentialQ(_SemiGradientDifferential, Control):
    """`SemiGradientDifferentialTD` on action values, with a max over the next actions."""

    name = "semi-gradient-differential-q"


class DiffGQ1(Classic):
    """With `y = [1; x]`: `h += α(δ − yᵀh)y`; `w += α((x − x̄')yᵀh − ηw)`; `r̄ += α·yᵀh`. The memory is `h[0]`."""

    name = "diff-gq1"
    differential = True
    gradient = True

    @staticmethod
    def rule(t: Transition) -> Update:
        guess = t.memory + t.aux_value
        miss = td_error(t) - t.reward_rate - guess
        first = t.memory + t.rate_step_size * miss
        return update(x=guess, next_x=-t.discount * guess, aux=miss, reward_rate=guess, memory=first)


BASELINES: tuple[type[Algorithm], ...] = (
    GTD2,
    TDC,
    TDRC,
    GreedyGQ,
    QRC,
    EmphaticTD,
    ResidualGradient,
    SemiGradientDifferentialTD,
    SemiGradientDifferentialQ,
    DiffGQ1,
)
