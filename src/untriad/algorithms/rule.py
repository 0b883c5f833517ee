"""What an update rule is: a pure function from one `Transition` to one `Update`.

The engine compiles the rule into its kernels, which do all the vector work. A prediction that
the rule ignores is never computed, and a coefficient that it leaves out costs nothing.
"""

import math
from types import SimpleNamespace
from typing import NamedTuple


class Settings(SimpleNamespace):
    """An algorithm's numeric fields, as floats."""

    def __getattr__(self, name: str) -> float:
        raise AttributeError(f"it has no setting {name!r}, which must be a numeric field of a frozen @dataclass")


class Transition(NamedTuple):
    """One step as a rule sees it. x̄' is the next features under the algorithm's policy."""

    value: float  # xᵀw
    target_value: float  # xᵀθ
    next_value: float  # x̄'ᵀw
    next_target_value: float  # x̄'ᵀθ
    aux_value: float  # xᵀu, where u is a second weight vector that starts at 0
    reward: float
    discount: float  # 0 on a terminated step
    rho: float  # importance ratio; 1 for action values
    reward_rate: float  # r̄
    target_reward_rate: float  # θʳ
    memory: float  # what the last update carried over; 0 at first
    second_memory: float
    ends: bool  # the episode is terminated or truncated here
    rate_step_size: float  # the step size of r̄, for a rule that learns other scalars in `memory`
    step_size: float = math.nan  # α
    squared_norm: float = math.nan  # ‖x‖²
    settings: Settings = Settings(aux_step_size=math.nan, beta=1.0, rate_ratio=1.0)  # the baselines' defaults


class Update(NamedTuple):
    """Coefficients of one step. Make one with `update`."""

    x: float
    next_x: float
    aux: float
    aux_decay: float
    reward_rate: float
    memory: float
    second_memory: float
    aux_step_size: float = math.nan
    rate_step_size: float = math.nan


def update(
    x: float = 0.0,
    next_x: float = 0.0,
    aux: float = 0.0,
    aux_decay: float = 0.0,
    reward_rate: float = 0.0,
    memory: float = 0.0,
    second_memory: float = 0.0,
    aux_step_size: float = math.nan,
    rate_step_size: float = math.nan,
) -> Update:
    """`w += α(x·x + next_x·x̄')`; `u += aux_step_size·(aux·x − aux_decay·u)`; `r̄ += rate_step_size·reward_rate`.

    The engine applies the penalty, carries both memories to the next step, and chooses a step size that is left out.
    """
    vectors = float(x), float(next_x), float(aux), float(aux_decay)
    scalars = float(reward_rate), float(memory), float(second_memory), float(aux_step_size), float(rate_step_size)
    return Update(*vectors, *scalars)
