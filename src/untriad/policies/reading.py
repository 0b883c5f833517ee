"""`read_policy`, and the policies that are worked out from a state: a model's and a function's."""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from untriad._base.arrays import Flags, Floats
from untriad._base.errors import InputError
from untriad.features.labels import LabelIndex
from untriad.logs import Log
from untriad.model import Model, load_model
from untriad.policies.base import Policy, Rule, action_places, as_chances, check_totals, column_actions
from untriad.policies.tables import table_rule

_FUNCTION = "the policy function"


def read_policy(policy: Any, log: Log) -> Policy:
    """From "uniform", "logged", a model, a table, the file of either, or a function. None: the log's policy column."""
    if policy is None:
        if next(log.chunks(rows=1)).policy is None:
            raise InputError("Give a policy, or read the log with a policy_column.")
        return Policy("the log's policy column", log.schema, None)
    name, rule = _named_rule(policy, log)
    return Policy(name, log.schema, rule)


def _named_rule(policy: Any, log: Log) -> tuple[str, Rule]:
    word = policy.lower() if isinstance(policy, str) else None
    if word == "uniform":
        return word, lambda states, mask: np.ones((len(states), len(log.actions)))
    if word == "logged":
        from untriad.policies.logged import logged_rule  # it alone needs scipy.spatial

        return word, logged_rule(log)
    if isinstance(policy, str | os.PathLike):
        name, path = os.fspath(policy), Path(os.path.expanduser(policy))
        if not os.path.exists(path):
            raise InputError(f"The policy {name!r} is not 'uniform' or 'logged', and there is no such file.")
        if path.suffix.lower() == ".npz" or (path.is_file() and _holds_arrays(path)):
            return name, _model_rule(load_model(path), log, name)
        return name, table_rule(policy, log, name)
    if isinstance(policy, Model):
        return "model", _model_rule(policy, log, "the model")
    if callable(policy):
        return "function", _function_rule(policy, log)
    return "table", table_rule(policy, log, "the policy table")


def _holds_arrays(path: Path) -> bool:
    """A model may be saved under any name, but a spreadsheet is a zip file too."""
    return path.suffix.lower() not in (".xlsx", ".ods") and zipfile.is_zipfile(path)


def _model_rule(model: Model, log: Log, name: str) -> Rule:
    index = LabelIndex(log.actions)
    places = np.array([index[action] for action in model.actions])

    def rule(states: Floats, mask: Flags | None) -> Floats:
        if model.schema != log.schema:
            try:
                states = model.schema.encode(log.schema.decode(states))
            except InputError as error:
                raise InputError(f"The log's states do not suit {name}. {error}") from None
        choices = model.greedy(states, None if mask is None else mask[:, places] & (places >= 0))[0]
        rows = np.flatnonzero(choices >= 0)
        action_places([model.actions[choice] for choice in np.unique(choices[rows])], log, name)
        weights = np.zeros((len(states), len(log.actions)))
        weights[rows, places[choices[rows]]] = 1
        return weights

    return rule


def _function_rule(function: Callable[[Any], Any], log: Log) -> Rule:
    labelled = len(log.schema.columns) == len(log.schema.categories) == 1

    def rule(states: Floats, mask: Flags | None) -> Floats:
        count, columns = len(states), list(log.schema.decode(states).values())
        values = columns[0] if labelled else np.column_stack(columns) if columns else states
        wanted = (
            f"A policy function takes many states (here {values.shape}), and gives actions or rows of probabilities"
        )
        try:
            answer = np.asarray(function(values))
        except Exception as error:
            error.add_note(f"{wanted}.")
            raise
        if answer.ndim not in (1, 2) or len(answer) != count:
            raise InputError(f"{wanted}: one for each state, not shape {answer.shape}.")
        weights = np.zeros((count, len(log.actions)))
        if answer.size == count:
            weights[np.arange(count), action_places(answer.ravel().tolist(), log, _FUNCTION)] = 1
            return weights
        actions, chances = column_actions(answer.shape[1], log, _FUNCTION), as_chances(answer, _FUNCTION)
        check_totals(chances.sum(axis=1), states, log.schema, _FUNCTION)
        taken = np.flatnonzero(chances.any(axis=0))
        weights[:, action_places([actions[column] for column in taken], log, _FUNCTION)] = chances[:, taken]
        return weights

    return rule
