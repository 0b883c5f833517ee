"""What every policy becomes, and what it is checked against: the states and actions of a log or an environment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from untriad._base.arrays import Flags, Floats
from untriad._base.errors import InputError
from untriad.features import Schema
from untriad.features.labels import LabelIndex

_ROUNDING = 0.011  # as in 0.33, 0.33, 0.33
_REMEMBERED = 2**20  # states

T = TypeVar("T")
Weights = Callable[[Floats, Flags | None], Floats]  # from encoded states and their mask, n×A


@dataclass(frozen=True, eq=False)
class Domain:
    """The states and actions of `owner`. `states(limit)` lists the states in order, unless there are more.

    An environment also has `observe`, from an encoded state to its observation, and may have an array for each action.
    """

    owner: str
    schema: Schema
    actions: tuple[Any, ...]
    states: Callable[[int], Floats | None]
    observe: Callable[[Floats], Any] | None = None
    action_table: NDArray[Any] | None = None

    @cached_property
    def index(self) -> LabelIndex:
        index = LabelIndex(self.actions)
        for place, array in enumerate(() if self.action_table is None else self.action_table):
            index[self.action(array)] = place
        return index

    def action(self, given: Any) -> Any:
        """A key of `index`, if `given` is an action that is an array and cannot be probabilities. Otherwise `given`."""
        if self.action_table is None or (array := np.asarray(given)).shape != self.action_table.shape[1:]:
            return given
        return given if array.dtype.kind == "f" and array.shape == (len(self.actions),) else (*array.ravel().tolist(),)

    def places(self, actions: Sequence[Any], name: str) -> NDArray[np.intp]:
        """Where each of the user's actions stands among these."""
        try:
            places = list(map(self.index.__getitem__, actions))
        except TypeError:
            raise InputError(f"{name} must give one action for each state, or a probability for each action.") from None
        if -1 in places:
            listed = ", ".join(f"{action!r:.40}" for action in self.actions[:20]) + ", …" * (len(self.actions) > 20)
            wrong = actions[places.index(-1)]
            raise InputError(f"{name} names the unknown action {wrong!r:.60}. The {self.owner}'s actions are {listed}.")
        return np.array(places, np.intp)

    def columns(self, count: int, name: str) -> list[Any]:
        """The actions that a row of `count` probabilities is for."""
        if (actions := by_position(count, self.actions)) is None:
            raise InputError(
                f"{name} gives {count} probabilities for a state, but the {self.owner} has {len(self.actions)} actions."
            )
        return actions

    def shown(self, state: Floats) -> str:
        """One encoded state in the user's own values."""
        values = tuple(column.tolist()[0] for column in self.schema.decode(state[None]).values())
        return f"{values[0] if len(values) == 1 else values!r:.200}"

    def check_totals(self, totals: Floats, states: Floats, name: str) -> None:
        if (wrong := np.abs(totals - 1) > _ROUNDING).any():
            total, state = totals[wrong.argmax()], self.shown(states[wrong.argmax()])
            raise InputError(f"The probabilities of {name} add up to {total:.6g} in state {state}, not to 1.")


@dataclass(frozen=True, eq=False)
class Policy:
    """Without `weights`, the probabilities are in a log's chunks. Allowed actions share what the others were given."""

    name: str
    domain: Domain
    weights: Weights | None
    random: bool = False  # whether one state may get different answers
    info: Mapping[str, Any] = field(default_factory=dict)  # a model's, on how it was made

    @property
    def from_column(self) -> bool:
        return self.weights is None

    def probabilities(self, states: Floats, mask: Flags | None = None) -> Floats:
        """n×A for encoded states."""
        assert self.weights is not None
        weights = self.weights(states, mask)
        weights = weights if mask is None else weights * mask
        totals = weights @ np.ones(weights.shape[1])
        if not totals.all():
            raise self._forbidden(states[totals.argmin()])
        return weights / totals[:, None]

    def stepwise(self) -> Weights:
        """The probabilities of one state at a time, at the least cost. They must not be written to."""
        weights = self.weights
        assert weights is not None

        def chances(state: Floats, mask: Flags | None) -> Floats:
            row = weights(state[None], None if mask is None else mask[None])[0]
            if (total := row.sum()) == 1 and mask is None:
                return row
            row = row / (total or 1.0)
            row = row if mask is None else row * mask
            if not (total := row.sum()):
                raise self._forbidden(state)
            return row / total

        if self.name == "uniform":  # which looks at no column of the state
            by_mask, nothing = remembering(chances, Schema(())), np.empty(0)
            return lambda state, mask: by_mask(nothing, mask)
        return chances if self.random else remembering(chances, self.domain.schema)

    def _forbidden(self, state: Floats) -> InputError:
        where = f"the {self.domain.owner} forbids in state {self.domain.shown(state)}"
        return InputError(f"The policy ({self.name}) takes only actions that {where}.")


def remembering(function: Callable[[Floats, Flags | None], T], schema: Schema) -> Callable[[Floats, Flags | None], T]:
    """A function of one encoded state and its mask that runs once for each, where states recur."""

    @lru_cache(_REMEMBERED)
    def once(state: bytes, mask: bytes | None) -> T:
        return function(np.frombuffer(state).copy(), None if mask is None else np.frombuffer(mask, bool))

    if schema.numeric:
        return function
    return lambda state, mask: once(state.tobytes(), None if mask is None else mask.tobytes())


def by_position(count: int, labels: Sequence[Any]) -> list[Any] | None:
    """The labels of an array's `count` rows or columns: their own numbers if `labels` fit those, or else `labels`."""
    if all(isinstance(label, int | float) and label == int(label) and 0 <= label < count for label in labels):
        return list(range(count))
    return list(labels) if len(labels) == count else None


def as_chances(values: Any, name: str) -> Floats:
    try:
        chances = np.asarray(values, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The probabilities of {name} must be numbers: {error}.") from None
    if (wrong := ~((chances >= 0) & (chances <= 1 + _ROUNDING))).any():
        found = chances[wrong][0]
        raise InputError(
            f"A probability of {name} is {'missing' if np.isnan(found) else f'{found:g}, not from 0 to 1'}."
        )
    return chances
