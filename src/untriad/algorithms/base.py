"""The settings that all algorithms share, and the facts by which the rest of the library tells them apart."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from untriad._base.errors import InputError, number, unknown
from untriad.algorithms.rule import Transition, Update
from untriad.algorithms.schedules import AUTO, Auto, Schedule, check_schedule
from untriad.algorithms.targets import Periodic, Polyak, Target

PENALTIES = ("ridge", "norm")


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """An update rule with its settings.

    A number is used exactly as given. With `step_size="auto"` the steps decay and the iterates are averaged.
    `penalty="ridge"` subtracts `ridge·w` from each step, and `"norm"` subtracts `ridge·w/‖w‖`.
    """

    step_size: Schedule = AUTO
    ridge: float | Auto = AUTO
    penalty: Literal["ridge", "norm"] = "ridge"
    target: Target = Polyak()  # noqa: RUF009 (frozen, so it can be shared)

    name: ClassVar[str]
    control: ClassVar[bool] = False  # improves its own policy, instead of evaluating a given one
    soft: ClassVar[bool] = False  # in control, that policy is a softmax of the target's values, not greedy
    differential: ClassVar[bool] = False  # average reward, instead of discounted
    state_values: ClassVar[bool] = False  # learns v with importance ratios, instead of q
    gradient: ClassVar[bool] = False  # descends an objective, so w also moves along the next features

    @staticmethod
    def rule(t: Transition) -> Update:
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__

    def __post_init__(self) -> None:
        check_schedule("step_size", self.step_size)
        if self.ridge != AUTO:
            number("ridge", self.ridge)
        if self.penalty not in PENALTIES:
            raise unknown("penalty", self.penalty, PENALTIES)
        if not isinstance(self.target, Polyak | Periodic | None):
            raise InputError(f"target must be Polyak(...), Periodic(...) or None, not {self.target!r}.")


@dataclass(frozen=True, kw_only=True)
class Control(Algorithm):
    """An algorithm that learns a policy. Its behavior is fixed, unless it is told to follow the target weights.

    With `softmax_share` s it acts by `(1 − s)·behavior + s·softmax(xᵀθ / temperature)`.
    With `epsilon` it acts uniformly at that rate, and greedily under θ otherwise.
    """

    temperature: float = 1.0
    softmax_share: float = 0.0
    epsilon: float | None = None

    control = True

    def __post_init__(self) -> None:
        super().__post_init__()
        number("temperature", self.temperature, above=True)
        number("softmax_share", self.softmax_share, high=1)
        if self.epsilon is not None:
            number("epsilon", self.epsilon, high=1)
            if self.softmax_share:
                raise InputError("Give epsilon or softmax_share, not both: each is a whole behavior policy.")

    @property
    def follows_target(self) -> bool:
        return self.softmax_share > 0 or self.epsilon is not None
