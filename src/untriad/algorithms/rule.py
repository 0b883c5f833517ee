"""What an update rule is: a pure function from one `Transition` to one `Update`.

The engine compiles the rule into its kernels, which do all the vector work. A prediction that
the rule ignores is never computed, and a coefficient that it leaves out costs nothing.
"""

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
    memory: float  # what the last update carried over; 0 at first
    second_memory: float
    ends: bool  # the episode is terminated or truncated here
    rate_step_size: float  # the step size of r̄, for a rule that learns other scalars in `memory`


class Update(NamedTuple):
    """Coefficients of one step. Make one with `update`."""

    x: float
    next_x: float
    aux: float
    aux_decay: float
    reward_rate: float
    memory: float
    second_memory: float


def update(
    x: float = 0.0,
    next_x: float = 0.0,
    aux: float = 0.0,
    aux_decay: float = 0.0,
    reward_rate: float = 0.0,
    memory: float = 0.0,
    second_memory: float = 0.0,
) -> Update:
    """`w += α(x·x + next_x·x̄')`; `u += α(aux·x − aux_decay·u)`; `r̄ += α·reward_rate`.

    The engine applies the step sizes and the penalty, and carries both memories to the next step.
    """
    return Update(
        float(x), float(next_x), float(aux), float(aux_decay), float(reward_rate), float(memory), float(second_memory)
    )
