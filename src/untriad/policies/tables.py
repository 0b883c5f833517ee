"""A policy that lists its states: a file, a frame, a mapping or an array."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from untriad._base.arrays import Flags, Floats
from untriad._base.errors import InputError
from untriad.features import Tabular
from untriad.logs import Log, read_columns
from untriad.policies.base import Rule, action_places, as_chances, by_position, check_totals, column_actions, shown

Rows = tuple[Any, list[Any], Any]  # states, actions, and probabilities or None
_PROBABILITY = ("probability", "probabilities", "prob", "p")


def table_rule(table: Any, log: Log, name: str) -> Rule:
    given, actions, chances = _rows(table, log, name)
    try:
        states = log.schema.encode(given) if log.schema.columns else np.empty((len(actions), 0))
    except InputError as error:
        raise InputError(f"Cannot read {name}. {error}") from None
    if len(states) != len(actions):
        raise InputError(f"Each state of {name} must have the log's columns: {', '.join(log.schema.names)}.")
    weights = np.ones(len(actions)) if chances is None else as_chances(chances, name)
    taken, places = np.flatnonzero(weights), np.zeros(len(actions), np.intp)
    places[taken] = action_places([actions[row] for row in taken], log, name)
    logged = (states[:, list(log.schema.categories)] >= 0).all(axis=1)
    if not logged.any():
        raise InputError(
            f"None of the states of {name} is in the log, which has {shown(log.schema, log.sample(1)[0])}."
        )
    index = Tabular.fit(log.schema, states[logged])
    cells = index.indices(states[logged]), places[logged]
    matrix = sparse.csr_array((weights[logged], cells), shape=(index.size, len(log.actions)))
    if chances is None:
        matrix.data[:] = 1  # a row may be repeated
        if (counts := np.diff(matrix.indptr)).max() > 1:
            state = shown(log.schema, index.states[counts.argmax()])
            raise InputError(f"{name} gives several actions for state {state}, but has no column 'probability'.")
    check_totals(matrix.sum(axis=1), index.states, log.schema, name)

    def rule(states: Floats, mask: Flags | None) -> Floats:
        found = index.indices(states)
        if (found < 0).any():
            raise InputError(f"{name} has no action for state {shown(log.schema, states[found.argmin()])} of the log.")
        return matrix[found].toarray()

    return rule


def _rows(table: Any, log: Log, name: str) -> Rows:
    if isinstance(table, Mapping):
        if not any(str(key).lower() == "action" and np.ndim(value) for key, value in table.items()):
            return _of_mapping(table, log, name)
    elif not (isinstance(table, str | os.PathLike) or hasattr(table, "columns")):
        return _of_mapping(table.to_dict(), log, name) if hasattr(table, "iloc") else _of_array(table, log, name)
    return _of_columns(read_columns(table, name, as_text=_worded(log)), log, name)


def _worded(log: Log) -> list[str]:
    """Every name for a column whose labels are text in the log, where "007" and "7" differ."""
    named = [(["action"], log.actions)]
    for j, column in enumerate(log.schema.columns):
        usual = {f"state_{j}", "state"} - {name.casefold() for name in log.schema.names}
        named.append(([column.name, *usual], column.labels or ()))
    return [name for names, labels in named if any(isinstance(label, str) for label in labels) for name in names]


def _of_columns(columns: dict[str, np.ndarray], log: Log, name: str) -> Rows:
    loose = {key.casefold(): values for key, values in columns.items()}
    names = log.schema.names
    usual = ["state"] if len(names) == 1 and "state" in loose else [f"state_{j}" for j in range(len(names))]
    keys = next((keys for keys in ([each.casefold() for each in names], usual) if loose.keys() >= set(keys)), None)
    if keys is None or "action" not in loose:
        raise InputError(
            f"{name} needs the columns {', '.join(map(repr, (*names[:20], 'action')))} and optionally 'probability', "
            f"in a header on its first line. It has {', '.join(f'{key!r:.60}' for key in list(columns)[:20])}."
        )
    for key in ("action", *_PROBABILITY, *keys):
        if key in loose and f"{key}_1" in loose and f"{key}_1" not in keys:  # as DuckDB renames the second
            raise InputError(f"{name} has two columns named {key!r}.")
    actions = loose["action"].tolist()
    chances = next((loose[key] for key in _PROBABILITY if key in loose and key not in keys), None)
    for column, cells in (("action", actions), ("probability", [] if chances is None else chances.tolist())):
        if empty := [row for row, cell in enumerate(cells, 1) if cell is None or cell != cell]:
            raise InputError(f"{name}, row {empty[0]}: the {column} is missing.")
    return {each: loose[key] for each, key in zip(names, keys, strict=True)}, actions, chances


def _of_mapping(table: Mapping[Any, Any], log: Log, name: str) -> Rows:
    """Each state's action, its probabilities by action, or a list of them."""
    rows: list[tuple[Any, Any, Any]] = []
    for state, choice in table.items():
        if isinstance(choice, list | tuple | np.ndarray):
            choice = dict(zip(column_actions(len(choice), log, name), choice, strict=True))
        rows += [(state, *each) for each in (choice.items() if isinstance(choice, Mapping) else [(choice, 1.0)])]
    if not rows:
        raise InputError(f"{name} is empty.")
    states, actions, chances = map(list, zip(*rows, strict=True))
    return states, actions, chances


def _of_array(table: Any, log: Log, name: str) -> Rows:
    """A row of probabilities, or an action, for each state."""
    array = np.asarray(table, dtype=object)
    if array.ndim not in (1, 2):
        raise InputError(f"A policy is 'uniform', 'logged', a model, a table or a function, not {table!r:.60}.")
    if not log.schema.columns:  # one row, for the one state
        return _of_mapping({(): array.ravel() if array.size > 1 else array.item()}, log, name)
    seen = log.distinct_states(len(array)) if len(log.schema.columns) == 1 else None
    states = None if seen is None else by_position(len(array), log.schema.columns[0].decode(seen[:, 0]).tolist())
    if states is None:
        raise InputError(
            f"{name} has {len(array):,} rows, but the log's states are neither numbered from 0 to {len(array) - 1:,} "
            "nor that many. Give a table that names them, or a function."
        )
    return _of_mapping(dict(zip(states, array.tolist(), strict=True)), log, name)
