"""`read_policy`, and the policies that are worked out from a state: a model's and a function's."""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from untriad._base.arrays import Flags, Floats
from untriad._base.errors import InputError
from untriad.model import Model, load_model
from untriad.policies.listed import table_weights
from untriad.policies.policy import Domain, Policy, Weights, as_chances


def read_policy(policy: Any, domain: Domain, role: str = "policy") -> Policy:
    """From "uniform", an action, a model, a table, the file of either, or a function. Messages call it its `role`."""
    if isinstance(policy, str) and policy.lower() == "uniform":
        return Policy("uniform", domain, lambda states, mask: np.ones((len(states), len(domain.actions))))
    if isinstance(policy, str | int | float | np.generic) and (place := domain.index[policy]) >= 0:
        always = np.eye(1, len(domain.actions), place)
        return Policy(f"always {domain.actions[place]}", domain, lambda states, mask: always.repeat(len(states), 0))
    if isinstance(policy, str | os.PathLike):
        name, path = os.fspath(policy), Path(os.path.expanduser(policy))
        if not os.path.exists(path):
            words = "'uniform'" if domain.observe else "'uniform' or 'logged'"
            raise InputError(f"The {role} {name!r} is not {words} or an action, and there is no such file.")
        if is_model(path):
            model = load_model(path)
            return Policy(name, domain, _model_weights(model, domain, name), info=model.info)
        return Policy(name, domain, table_weights(policy, domain, name))
    if isinstance(policy, Model):
        return Policy("model", domain, _model_weights(policy, domain, "the model"), info=policy.info)
    if callable(policy):
        return Policy("function", domain, _function_weights(policy, domain, f"the {role} function"), random=True)
    return Policy("table", domain, table_weights(policy, domain, f"the {role} table"))


def is_model(policy: Any) -> bool:
    """Whether this is a model, or its file. That may have any name, but a workbook is a zip file too."""
    if not isinstance(policy, str | os.PathLike):
        return isinstance(policy, Model)
    path = Path(os.path.expanduser(policy))
    workbook = path.suffix.lower().startswith((".xls", ".ods"))
    return path.suffix.lower() == ".npz" or (os.path.isfile(path) and not workbook and zipfile.is_zipfile(path))


def _model_weights(model: Model, domain: Domain, name: str) -> Weights:
    actions = model.actions
    if model.action_table is not None and domain.action_table is not None:
        actions = tuple(map(domain.action, model.action_table))
    places, alike = np.array([domain.index[action] for action in actions]), model.schema == domain.schema

    def weights(states: Floats, mask: Flags | None) -> Floats:
        try:
            if not alike and domain.observe:
                states = np.vstack([model.encode(domain.observe(state)) for state in states])
            elif not alike:
                states = model.encode(domain.schema.decode(states))
        except InputError as error:
            raise InputError(f"The {domain.owner}'s states do not suit {name}. {error}") from None
        choices = model.greedy(states, None if mask is None else mask[:, places] & (places >= 0))[0]
        rows = np.flatnonzero(choices >= 0)
        if (chosen := places[choices[rows]]).min(initial=0) < 0:
            domain.places([actions[choices[rows[chosen.argmin()]]]], name)  # which names the unknown action
        result = np.zeros((len(states), len(domain.actions)))
        result[rows, chosen] = 1
        return result

    return weights


def _function_weights(function: Callable[[Any], Any], domain: Domain, name: str) -> Weights:
    """An environment's policy function takes one observation, and a log's takes many states at once."""

    def weights(states: Floats, mask: Flags | None) -> Floats:
        if domain.observe is None:
            answers = _call_on_many(function, states, domain)
        else:
            answers = np.array([function(domain.observe(state)) for state in states])
        keys: Any = answers if domain.action_table is None else list(map(domain.action, answers))
        result = np.zeros((len(states), len(domain.actions)))
        if answers.ndim != 2 or (len(keys) and isinstance(keys[0], tuple)):
            result[np.arange(len(states)), domain.places(answers.tolist() if keys is answers else keys, name)] = 1
            return result
        chances = as_chances(answers, name)
        domain.check_totals(chances.sum(axis=1), states, name)
        if chances.shape == result.shape and domain.observe:
            return chances
        actions, taken = domain.columns(answers.shape[1], name), np.flatnonzero(chances.any(axis=0))
        result[:, domain.places([actions[column] for column in taken], name)] = chances[:, taken]
        return result

    return weights


def _call_on_many(function: Callable[[Any], Any], states: Floats, domain: Domain) -> np.ndarray:
    columns = [
        column.amounts(each) if column.quantity and column.as_quantity().gaps else column.decode(each)
        for column, each in zip(domain.schema.columns, states.T, strict=True)
    ]
    labelled = len(columns) == len(domain.schema.categories) == 1
    values = columns[0] if labelled else np.column_stack(columns) if columns else states
    wanted = f"A policy function takes many states (here {values.shape}), and gives actions or rows of probabilities"
    try:
        answers = np.asarray(function(values))
    except Exception as error:
        error.add_note(f"{wanted}.")
        raise
    if answers.ndim not in (1, 2) or len(answers) != len(states):
        raise InputError(f"{wanted}: one for each state, not shape {answers.shape}.")
    return answers.ravel() if answers.size == len(states) else answers
