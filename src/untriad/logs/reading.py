"""From what the user brings to a Log."""

from collections import Counter
from typing import Any

import numpy as np

from untriad._base.arrays import Flags
from untriad._base.errors import InputError, unknown, whole
from untriad.features import Column, Schema
from untriad.logs.batches import roles_by_step
from untriad.logs.contradictions import distrust_resets, without_padding, without_reset_steps
from untriad.logs.endings import settle_ends, usable_rows
from untriad.logs.horizon import Horizon, find_horizon
from untriad.logs.linking import Marks, link
from untriad.logs.log import Log, Store
from untriad.logs.roles import USUAL
from untriad.logs.rows import Rows
from untriad.logs.sources.datasets import minari_columns
from untriad.logs.summary import summary, warnings
from untriad.logs.tables import open_table
from untriad.logs.times import DATE_ORDERS

_MASK_CELLS = 2**26


def read_log(
    source: Any = None,
    *,
    state: Any = None,
    action: Any = None,
    reward: Any = None,
    next_state: Any = None,
    episode: Any = None,
    time: Any = None,
    terminated: Any = None,
    truncated: Any = None,
    mask: Any = None,
    next_mask: Any = None,
    propensity: Any = None,
    policy_column: Any = None,
    time_limit: int | None = None,
    one_step: bool = False,
    decimal: str | None = None,
    date_order: str | None = None,
) -> Log:
    """Read a log of decisions from a file, a folder, a data frame, a dict of arrays or a Minari data set.

    The keywords name columns whose names are not the usual ones; `state` and `next_state` take several, or a prefix.
    Without a source they are the arrays themselves. `policy_column` holds the actions or probabilities of a policy to
    evaluate, and `propensity` the probability with which the logged action was taken. Episodes of `time_limit` steps
    were cut off, and shorter ones ended. With `one_step`, each row is a whole episode. Where a file is ambiguous,
    `decimal` ("." or ",") and `date_order` ("dmy", "mdy" or "ymd") say how its numbers and dates are written.

    >>> read_log(state=["a", "b"], action=[0, 1], reward=[0, 1], terminated=[False, True]).n_episodes
    1
    """
    named = {role: value for role, value in locals().items() if role in USUAL and value is not None}
    if isinstance(source, Log):
        if named or time_limit is not None or one_step or decimal or date_order:
            raise InputError("This log has been read already. Give the log options to the call that reads it.")
        return source
    if time_limit is not None:
        time_limit = whole("--time-limit", time_limit)
        if one_step:
            raise InputError("Give --time-limit or --one-step, not both.")
    if source is None:
        if not named:
            raise InputError("Give a path, a data frame, a dict of arrays, or arrays as state=, action= and reward=.")
        source, named = named, {role: role for role in named}
    if date_order is not None and date_order not in list(DATE_ORDERS):
        raise unknown("--date-order", date_order, DATE_ORDERS)
    with open_table(minari_columns(source) or source, "the log", decimal) as table:
        roles = roles_by_step(table, named, one_step)
        rows = Rows(table, roles, named, date_order)
        linked, marks, counts = link(rows, one_step)
        horizon = None
        if not one_step:
            linked, marks = without_padding(rows, linked, marks)
            linked, marks = without_reset_steps(rows, linked, marks)
            settle_ends(rows, linked, marks, time_limit)
            distrust_resets(rows, linked, marks)
            horizon = find_horizon(rows, linked, marks)
    kept, counts["matched"] = usable_rows(rows, marks)
    if not kept.any():
        lacking = "the policy at its next state" if marks.known.any() else "a next state"
        raise InputError(f"{table.name}: no row has {lacking}. If each row is a whole episode, give --one-step.")
    store = _assemble(rows, linked, marks, kept, horizon, counts)
    schema = Schema((*rows.schema.columns, Column(horizon.name))) if horizon else rows.schema
    words = summary(rows, roles, horizon, counts), warnings(rows, counts)
    return Log(table.name, schema, rows.actions, counts["episodes"], *words, store, horizon.name if horizon else None)


def _assemble(
    rows: Rows, linked: Store, marks: Marks, kept: Flags, horizon: Horizon | None, counts: Counter[str]
) -> Store:
    """The transitions that can be learned from, with their episodes numbered."""
    counts["dropped"] = int(np.count_nonzero(~kept))
    terminated, last = marks.terminated[kept], marks.last
    if counts["dropped"]:
        before = (np.cumsum(last, dtype=np.int32) - last)[kept]
        last = np.append(before[1:] != before[:-1], True)
    first = np.append(True, last[:-1])
    masks = _masks_by_state(rows, linked)
    store, read, episodes = Store(), 0, 0
    # With no row to leave out, most arrays are final already.
    final = set() if counts["dropped"] else linked.names - {"masked", "next_mask"}
    final -= {"states", "next_states"} if horizon else set()
    changing = linked.names - final | {"actions"} | (set() if masks is None else {"next_states"})
    for block in linked.blocks(None, *changing):
        source = slice(read, read := read + len(block["actions"]))
        chosen = kept[source]
        if horizon:
            horizon.extend(block, horizon.steps[source])
        if not chosen.all():
            block = {name: array[chosen] for name, array in block.items()}
        span = slice(store.n_rows, store.n_rows + len(block["actions"]))
        if "masked" in block:
            unmasked = ~block.pop("masked") & ~terminated[span]
            if masks is None:
                counts["unmasked"] += int(np.count_nonzero(unmasked))
            else:
                block["next_mask"][unmasked] = masks[block["next_states"][unmasked, 0].astype(np.intp)]
        block |= {"terminated": terminated[span], "truncated": last[span] & ~terminated[span], "first": first[span]}
        block["episode"] = episodes - 1 + np.cumsum(first[span], dtype=np.int64)
        episodes += int(np.count_nonzero(first[span]))
        store.append({name: array for name, array in block.items() if name not in final})
    if final:
        store.adopt(linked, final)
    counts.update(transitions=store.n_rows, episodes=episodes, ended=int(np.count_nonzero(terminated)))
    return store


def _masks_by_state(rows: Rows, linked: Store) -> Flags | None:
    """Where states are ids, the actions that any row allows in each; all of them in a state that is never acted in."""
    labels = rows.schema.columns[0].labels
    if (
        "mask" not in rows.cells
        or len(rows.schema.columns) > 1
        or not labels
        or len(labels) * len(rows.actions) > _MASK_CELLS
    ):
        return None
    masks = np.zeros((len(labels), len(rows.actions)), bool)
    for block in linked.blocks(None, "states", "mask"):
        places, actions = np.nonzero(block["mask"])
        masks[block["states"][places, 0].astype(np.intp), actions] = True
    return masks | ~masks.any(axis=1, keepdims=True)
