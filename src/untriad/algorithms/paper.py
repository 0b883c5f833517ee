"""The algorithms of Zhang, Yao and Whiteson, "Breaking the Deadly Triad with a Target Network" (ICML 2021)."""

from untriad.algorithms.base import Algorithm, Control
from untriad.algorithms.rule import Transition, Update, update


def discounted(t: Transition) -> Update:
    error = t.reward + t.discount * t.next_target_value - t.value
    return update(x=t.rho * error)


def differential(t: Transition) -> Update:
    goal = t.reward + t.discount * t.next_target_value
    return update(x=goal - t.target_reward_rate - t.value, reward_rate=goal - t.target_value - t.reward_rate)


def gradient(t: Transition) -> Update:
    error = t.reward + t.discount * t.next_value - t.value
    return update(x=t.aux_value, next_x=-t.discount * t.aux_value, aux=error - t.aux_value)


class QEvaluation(Algorithm):
    """Action values of a policy: `δ = R + γx̄'ᵀθ − xᵀw`; `w += α(δx − ηw)`."""

    name = "q-evaluation"
    rule = staticmethod(discounted)


class TD(Algorithm):
    """State values of a policy: `δ = R + γx'ᵀθ − xᵀw`; `w += α(ρδx − ηw)`."""

    name = "td"
    rule = staticmethod(discounted)
    state_values = True


class QLearning(Control):
    """Optimal action values: `δ = R + γ maxₐ x(S',a)ᵀθ − xᵀw`; `w += α(δx − ηw)`."""

    name = "q-learning"
    rule = staticmethod(discounted)


class GradientQLearning(Control):
    """Greedy-GQ made safe for changing behavior: θ enters only through the two policies.

    With x̄' under `softmax(x(S',·)ᵀθ / temperature)`: `δ = R + γx̄'ᵀw − xᵀw`;
    `u += α(δ − xᵀu)x`; `w += α((x − γx̄')xᵀu − ηw)`.
    """

    name = "gradient-q-learning"
    rule = staticmethod(gradient)
    soft = True
    gradient = True


class DifferentialQEvaluation(Algorithm):
    """Reward rate and differential action values of a policy.

    `δ = R − θʳ + x̄'ᵀθ − xᵀw`; `w += α(δx − ηw)`; `r̄ += α(R + x̄'ᵀθ − xᵀθ − r̄)`.
    The target network and its balls act on the stacked vector `[r̄; w]`.
    """

    name = "differential-q-evaluation"
    rule = staticmethod(differential)
    differential = True


class DifferentialQLearning(Control):
    """`DifferentialQEvaluation` of the policy that is greedy under θ."""

    name = "differential-q-learning"
    rule = staticmethod(differential)
    differential = True
