"""What an update rule is: a pure function from one `Transition` to one `Update`.

The engine compiles the rule into its kernels, which do all the vector work. A prediction that
the rule ignores is never computed, and a coefficient that it leaves out costs nothing.
"""

from collections.abc import Callable
from typing import NamedTuple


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
    memory: tuple[float, float]  # what the last update carried over; zeros at first
    ends: bool  # the episode is terminated or truncated here
    rate_step_size: float  # the step size of r̄, for a rule that learns other scalars in `memory`


class Update(NamedTuple):
    """Coefficients of one step. The engine applies the step sizes and the penalty."""

    x: float = 0.0  # w += α·(this·x + next_x·x̄')
    next_x: float = 0.0
    aux: float = 0.0  # u += α·(this·x − aux_decay·u)
    aux_decay: float = 0.0
    reward_rate: float = 0.0  # r̄ += α·this
    memory: tuple[float, float] = (0.0, 0.0)


Rule = Callable[[Transition], Update]
