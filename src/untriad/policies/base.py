"""What every policy becomes, and the checks that all its forms share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from untriad._base.arrays import Flags, Floats
from untriad._base.errors import InputError
from untriad.features import Schema
from untriad.features.labels import LabelIndex
from untriad.logs import Log

_ROUNDING = 0.011  # as in 0.33, 0.33, 0.33

Rule = Callable[[Floats, Flags | None], Floats]  # from encoded states and their mask, n×A weights


@dataclass(frozen=True, eq=False)
class Policy:
    """Without a `rule`, the probabilities are in the log's chunks."""

    name: str
    schema: Schema
    rule: Rule | None

    @property
    def from_column(self) -> bool:
        return self.rule is None

    def probabilities(self, states: Floats, mask: Flags | None = None) -> Floats:
        """n×A for encoded states. What falls on forbidden actions is shared among the others, in proportion."""
        assert self.rule is not None
        weights = self.rule(states, mask)
        weights = weights if mask is None else weights * mask
        totals = weights @ np.ones(weights.shape[1])
        if not totals.all():
            state = shown(self.schema, states[totals.argmin()])
            raise InputError(f"The policy ({self.name}) takes only actions that the log forbids in state {state}.")
        return weights / totals[:, None]


def shown(schema: Schema, state: Floats) -> str:
    """One encoded state in the user's own values."""
    values = tuple(column.tolist()[0] for column in schema.decode(state[None]).values())
    return f"{values[0] if len(values) == 1 else values!r:.200}"


def action_places(actions: Sequence[Any], log: Log, name: str) -> NDArray[np.intp]:
    """Where each of the user's actions stands among the log's."""
    try:
        places = np.fromiter(map(LabelIndex(log.actions).__getitem__, actions), np.intp, len(actions))
    except TypeError:
        raise InputError(f"{name} must give one action for each state, or a probability for each action.") from None
    if (places < 0).any():
        listed = ", ".join(f"{action!r:.40}" for action in log.actions[:20]) + ", …" * (len(log.actions) > 20)
        raise InputError(
            f"{name} names the unknown action {actions[int(places.argmin())]!r:.60}. The log's actions are {listed}."
        )
    return places


def by_position(count: int, labels: Sequence[Any]) -> list[Any] | None:
    """The labels of an array's `count` rows or columns: their own numbers if the log's fit those, or else the log's."""
    if all(isinstance(label, int | float) and label == int(label) and 0 <= label < count for label in labels):
        return list(range(count))
    return list(labels) if len(labels) == count else None


def column_actions(count: int, log: Log, name: str) -> list[Any]:
    actions = by_position(count, log.actions)
    if actions is None:
        raise InputError(f"{name} gives {count} probabilities for a state, but the log has {len(log.actions)} actions.")
    return actions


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


def check_totals(totals: Floats, states: Floats, schema: Schema, name: str) -> None:
    if (wrong := np.abs(totals - 1) > _ROUNDING).any():
        row = wrong.argmax()
        raise InputError(
            f"The probabilities of {name} add up to {totals[row]:.6g} in state {shown(schema, states[row])}, not to 1."
        )
