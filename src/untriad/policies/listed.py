"""A policy that lists its states: a file, a frame, a mapping or an array."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from untriad._base.arrays import Flags, Floats
from untriad._base.errors import InputError
from untriad.features import Tabular
from untriad.policies.policy import Domain, Weights, as_chances, by_position

Rows = tuple[Any, list[Any], Any]  # states, actions, and probabilities or None
_DENSE = 2**23  # entries of a table that is kept dense, which is much quicker to look up
_PROBABILITY = ("probability", "probabilities", "prob", "p")


def table_weights(table: Any, domain: Domain, name: str) -> Weights:
    given, actions, chances = _rows(table, domain, name)
    try:
        states = domain.schema.encode(given) if domain.schema.columns else np.empty((len(actions), 0))
    except InputError as error:
        raise InputError(f"Cannot read {name}. {error}") from None
    if len(states) != len(actions):
        raise InputError(f"Each state of {name} must have the columns {', '.join(domain.schema.names)}.")
    weights = np.ones(len(actions)) if chances is None else as_chances(chances, name)
    taken, places = np.flatnonzero(weights), np.zeros(len(actions), np.intp)
    places[taken] = domain.places([actions[row] for row in taken], name)
    known = (states[:, list(domain.schema.categories)] >= 0).all(axis=1)
    if not known.any():
        labels = {column.name: column.labels[0] for column in domain.schema.columns if column.labels}
        raise InputError(f"None of the states of {name} is in the {domain.owner}, which has {labels!r:.200}.")
    index = Tabular.fit(domain.schema, states[known])
    cells = index.indices(states[known]), places[known]
    matrix = sparse.csr_array((weights[known], cells), shape=(index.size, len(domain.actions)))
    if chances is None:
        matrix.data[:] = 1  # a row may be repeated
        if (counts := np.diff(matrix.indptr)).max() > 1:
            state = domain.shown(index.states[counts.argmax()])
            raise InputError(f"{name} gives several actions for state {state}, but has no column 'probability'.")
    domain.check_totals(matrix.sum(axis=1), index.states, name)
    dense = matrix.toarray() if index.size * len(domain.actions) <= _DENSE else None

    def look_up(states: Floats, mask: Flags | None) -> Floats:
        found = index.indices(states)
        if (found < 0).any():
            state = domain.shown(states[found.argmin()])
            raise InputError(f"{name} has no action for state {state} of the {domain.owner}.")
        return matrix[found].toarray() if dense is None else dense[found]

    return look_up


def _rows(table: Any, domain: Domain, name: str) -> Rows:
    if isinstance(table, Mapping):
        if not any(str(key).lower() == "action" and np.ndim(value) for key, value in table.items()):
            return _of_mapping(table, domain, name)
    elif not (isinstance(table, str | os.PathLike) or hasattr(table, "columns")):
        return _of_mapping(table.to_dict(), domain, name) if hasattr(table, "iloc") else _of_array(table, domain, name)
    from untriad.logs import read_columns  # DuckDB is slow to load

    usual = ("state", *(f"state_{j}" for j in range(len(domain.schema.columns))))
    needed = (*domain.schema.names, *usual, "action", *_PROBABILITY)
    return _of_columns(read_columns(table, name, as_text=_worded(domain), needed=needed), domain, name)


def _worded(domain: Domain) -> list[str]:
    """Every name for a column whose labels are text in the domain, where "007" and "7" differ."""
    named = [(["action"], domain.actions)]
    for j, column in enumerate(domain.schema.columns):
        usual = {f"state_{j}", "state"} - {name.casefold() for name in domain.schema.names}
        named.append(([column.name, *usual], column.labels or ()))
    return [name for names, labels in named if any(isinstance(label, str) for label in labels) for name in names]


def _of_columns(columns: dict[str, np.ndarray], domain: Domain, name: str) -> Rows:
    loose = {key.casefold(): values for key, values in columns.items()}
    names = domain.schema.names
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


def _of_mapping(table: Mapping[Any, Any], domain: Domain, name: str) -> Rows:
    """Each state's action, its probabilities by action, or a list of them."""
    rows: list[tuple[Any, Any, Any]] = []
    for state, choice in table.items():
        if (action := domain.action(choice)) is not choice:
            choice = {action: 1.0}
        elif isinstance(choice, list | tuple | np.ndarray):
            choice = dict(zip(domain.columns(len(choice), name), choice, strict=True))
        rows += [(state, *each) for each in (choice.items() if isinstance(choice, Mapping) else [(choice, 1.0)])]
    if not rows:
        raise InputError(f"{name} is empty.")
    states, actions, chances = map(list, zip(*rows, strict=True))
    return states, actions, chances


def _of_array(table: Any, domain: Domain, name: str) -> Rows:
    """A row of probabilities, or an action, for each state."""
    array = np.asarray(table, dtype=object)
    if not array.ndim or (array.ndim > 2 and domain.action_table is None):
        raise InputError(f"A policy is a name such as 'uniform', a model, a table or a function, not {table!r:.60}.")
    if not domain.schema.columns:  # one row, for the one state
        return _of_mapping({(): array.ravel() if array.size > 1 else array.item()}, domain, name)
    seen = domain.states(len(array)) if len(domain.schema.columns) == 1 else None
    states = None if seen is None else by_position(len(array), domain.schema.columns[0].decode(seen[:, 0]).tolist())
    if states is None:
        raise InputError(
            f"{name} has {len(array):,} rows, but the {domain.owner}'s states are neither numbered from 0 to "
            f"{len(array) - 1:,} nor that many. Give a table that names them, or a function."
        )
    return _of_mapping(dict(zip(states, array.tolist(), strict=True)), domain, name)
