"""Actors besides the agent: a policy that the user gives, and a model's greedy one."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from untriad._base.arrays import Floats
from untriad._base.errors import InputError
from untriad.features.labels import LabelIndex
from untriad.model import Model, load_model
from untriad.online.training.spaces import Actions, Mask, Observations
from untriad.online.training.stepping import Actor
from untriad.policies.base import as_chances, check_totals

Chances = Callable[[Floats], Floats]  # from an encoded state, each action's probability

_STATES_KEPT = 2**16


class Watching:
    """An actor that learns nothing."""

    def see(self, state: Floats) -> Any:
        return state

    def learn(self, *transition: Any) -> None:
        pass


class Greedy(Watching):
    """Acts as `model.predict` does."""

    def __init__(self, model: Model) -> None:
        largest = np.abs(model.weights).max()  # those of a diverged run would overflow; their scale changes no choice
        self._model = model if largest < 1e100 else replace(model, weights=model.weights / largest)
        self._choose = lru_cache(0 if model.schema.numeric else _STATES_KEPT)(self._best)

    def act(self, state: Floats, mask: Mask) -> int:
        return self._choose(state.tobytes(), None if mask is None else mask.tobytes())

    def _best(self, state: bytes, mask: bytes | None) -> int:
        flags = None if mask is None else np.frombuffer(mask, bool)
        return self._model.choose(np.frombuffer(state).copy(), flags)


class Following(Watching):
    """Draws from `chances`. What falls on forbidden actions is shared among the others."""

    def __init__(self, chances: Chances, seed: int) -> None:
        self._chances, self._random = chances, np.random.default_rng(seed).random

    def act(self, state: Floats, mask: Mask) -> int:
        edges = (self._chances(state) if mask is None else self._chances(state) * mask).cumsum()
        if not edges[-1]:
            raise InputError("The given policy takes only actions that the mask forbids.")
        return int(edges.searchsorted(self._random() * edges[-1], "right"))


class Guided:
    """`learner` learns from what `guide` does."""

    def __init__(self, learner: Actor, guide: Following) -> None:
        self._learner, self._guide = learner, guide

    def see(self, state: Floats) -> tuple[Any, Floats]:
        return self._learner.see(state), state

    def act(self, seen: Any, mask: Mask) -> int:
        return self._guide.act(seen[1], mask)

    def learn(self, seen: Any, action: int, reward: float, following: Any, *rest: Any) -> None:
        self._learner.learn(seen[0], action, reward, following[0], *rest)


def read_policy(name: str, given: Any, observations: Observations, actions: Actions) -> Chances:
    """From "uniform", a model or its file, a table with a row for each state, or a function of one observation."""
    count, schema = len(actions.raw), observations.schema
    if isinstance(given, str) and given == "uniform":
        uniform = np.full(count, 1 / count)
        return lambda _: uniform
    places = LabelIndex(actions.labels)

    def chances(answer: Any, state: Floats) -> Floats:
        array = np.asarray(answer)
        if array.shape == (count,) and (array.dtype.kind == "f" or not actions.compound):
            found = as_chances(array, name)
            check_totals(found.sum(keepdims=True), state[None], schema, name)
            return found / found.sum()
        if array.shape == actions.table.shape[1:]:
            if actions.compound:
                chosen = (actions.table == array).reshape(count, -1).all(axis=1)
            else:
                chosen = np.arange(count) == places[array.item()]
            if chosen.any():
                return chosen.astype(float)
        raise InputError(f"{name} must give an action or {count} probabilities, not {answer!r:.100}.")

    given = load_model(given) if isinstance(given, str | os.PathLike) else given
    function = given.predict if isinstance(given, Model) else given
    if callable(function):
        return lambda state: chances(function(observations.decode(state)), state)
    if schema.numeric or len(schema.columns) > 1 or np.shape(given)[:1] != (schema.categories[0],):
        raise InputError(
            f"{name} must be 'uniform', a model, a function, or a table with a row for each Discrete observation."
        )
    table = np.array([chances(row, np.array([float(state)])) for state, row in enumerate(given)])
    return lambda state: table[int(state[0])]
