"""Deciding whether each episode ended or was cut off, and saying so where the file cannot."""

from collections.abc import Collection

import numpy as np

from untriad._base.arrays import Flags
from untriad._base.distinct import distinct_rows
from untriad._base.errors import InputError
from untriad.logs.linking import Marks
from untriad.logs.log import Store
from untriad.logs.rows import Rows

_FEW_STATES = 100_000


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def settle_ends(rows: Rows, store: Store, marks: Marks, time_limit: int | None) -> list[str]:
    """Flag the last row of every episode in `marks` as terminated or truncated. Gives the warnings."""
    roles = rows.cells.keys()
    if time_limit and "episode" not in roles:
        _split(marks, time_limit, "next_state" in roles)
    ends = np.flatnonzero(marks.last)
    lengths = np.diff(ends, prepend=-1)
    ended = marks.terminated[ends]
    unflagged = ~ended & ~marks.truncated[ends]
    warnings = []
    scattered = "episode" not in roles and marks.gap.sum() > max(1, len(marks.gap) // 2)
    if scattered:
        warnings.append(
            "Most rows do not follow on from the row before, so where episodes start is unknown, and every such row "
            "counts as a start. Name the columns that order them with --episode and --time."
        )
    elif "episode" in roles and marks.gap.any():
        warnings.append(
            f"In {counted(marks.gap.sum(), 'row')} the next state is not the state of the episode's next row. Each row "
            "is used as it stands, but rows may be missing or out of order; --time names the column that orders them."
        )

    if time_limit:
        if lengths.max() > time_limit:
            raise InputError(
                f"{rows.table.name} has an episode of {lengths.max():,} steps, past --time-limit {time_limit}."
            )
        short = lengths < time_limit
        if "terminated" not in roles:
            ended |= unflagged & short
        elif "truncated" not in roles:  # one flag stands for both kinds of end
            ended &= short
    elif "terminated" in roles:
        name = rows.cells["terminated"][0].field.name
        piled = _at_limit(lengths) & ended
        if "truncated" not in roles and piled.sum() > 1 and not name.lower().startswith("terminated"):
            warnings.append(
                f"{name!r} ends {counted(piled.sum(), 'episode')} at exactly {lengths.max():,} steps, the longest. "
                f"They are taken as ended; if a time limit cut them off, give --time-limit {lengths.max()}."
            )
    elif unflagged.any():
        if "next_state" in roles:  # an empty next state says that nothing followed
            ended |= unflagged & ~marks.known[ends]
            unflagged &= ~ended
        if "truncated" in roles and "episode" in roles:
            ended |= unflagged
        elif unflagged.any():
            guessed = _guess(roles, store, marks, ends, lengths, scattered, warnings)
            ended |= unflagged & guessed
    marks.terminated[ends], marks.truncated[ends] = ended, ~ended
    return warnings


def _split(marks: Marks, time_limit: int, own_next_states: bool) -> None:
    """With no episode column, a new episode starts whenever one reaches the limit."""
    ends = np.flatnonzero(marks.last)
    starts = np.append(0, ends[:-1] + 1)
    long = ends - starts >= time_limit
    for start, end in zip(starts[long], ends[long], strict=True):
        cuts = slice(start + time_limit - 1, end, time_limit)
        marks.last[cuts] = True
        if not own_next_states:
            marks.known[cuts] = False


def _at_limit(lengths: np.ndarray) -> Flags:
    """The longest episodes, if there are more of them than the lengths just below lead one to expect."""
    longest = lengths.max()
    piled = lengths == longest
    span = min(5, longest - 1)
    nearby = np.count_nonzero(~piled & (lengths >= longest - span)) / max(span, 1)
    return piled & (longest > 1 and piled.sum() > max(1, nearby + 2 * np.sqrt(nearby)))


def _guess(
    roles: Collection[str],
    store: Store,
    marks: Marks,
    ends: np.ndarray,
    lengths: np.ndarray,
    scattered: bool,
    warnings: list[str],
) -> Flags:
    """Which episodes ended, in a file without an end flag."""
    if len(ends) == 1:
        warnings.append(
            "Nothing marks an episode's end, so the log is read as one unbroken stream. If it has episodes, give "
            "--episode, --terminated, --time-limit or --one-step."
        )
        return np.zeros(1, bool)
    longest, piled = lengths.max(), _at_limit(lengths)
    if longest == 1 and not scattered and not marks.known.any():
        return np.ones(len(ends), bool)
    final = _never_left(store, marks) if marks.known[ends].all() else None
    if final is not None and final.any() and (scattered or 2 * final[~piled].sum() >= np.count_nonzero(~piled)):
        ended = final
        reading = "stop in a state that is never left, which is taken as terminal, though it may be merely unvisited"
    elif scattered:
        ended, reading = np.zeros(len(ends), bool), "are taken as ended"
    else:
        ended, reading = ~piled, "are taken as ended"
        if piled.any():
            rest = "" if piled.all() else ", the rest as ended"
            warnings.append(
                f"No column says how episodes end. {counted(piled.sum(), 'episode')} of {len(ends):,} stop at exactly "
                f"{longest:,} steps and are taken as cut off by a time limit{rest}. "
                f"Confirm with --time-limit {longest}, or give --time-limit {longest + 1} if all really ended."
            )
            return ended
    rest = "" if ended.all() else "; the rest are taken as cut off"
    warnings.append(
        f"No column says how episodes end. {ended.sum():,} of {len(ends):,} {reading}{rest}. "
        "Settle it with --terminated, --truncated or --time-limit."
    )
    return ended


def _never_left(store: Store, marks: Marks) -> Flags | None:
    """For each episode, whether no row acts in its last state. None if states recur too little for that to tell."""
    acted, finals, start = None, [], 0
    for block in store.blocks(None, "states", "next_states"):
        states = block["states"]
        acted = distinct_rows(states if acted is None else np.concatenate((acted, states)))
        if len(acted) > min(_FEW_STATES, max(store.n_rows // 2, 10)):
            return None
        finals.append(block["next_states"][marks.last[start : start + len(states)]])
        start += len(states)
    assert acted is not None
    record = np.dtype((np.void, acted.shape[1] * acted.itemsize))
    # Adding 0 turns −0 into 0, whose bytes differ.
    return ~np.isin((np.concatenate(finals) + 0.0).view(record)[:, 0], (acted + 0.0).view(record)[:, 0])
