"""The largest problem that is accepted."""

from untriad._base.errors import InputError
from untriad._base.memory import require

LIMITS = {
    "states": 10_000_000,
    "actions": 100_000,
    "state-action pairs": 50_000_000,
    "features": 2**26,
    "entries in one table": 2**29,  # 4 GiB of float64; it also keeps every sparse index within int32
    "bytes of JSON": 2**28,
}


def within(kind: str, count: int) -> None:
    if count > LIMITS[kind]:
        raise InputError(f"The problem has {count:,} {kind}, and the limit is {LIMITS[kind]:,}.")


def check_memory(pairs: int, transitions: int, besides: int = 0) -> None:
    """Room for checking and keeping a problem with so many stored transitions, and for `besides` bytes."""
    job = f"A problem of {pairs:,} state-action pairs and {transitions:,} transitions"
    require(64 * pairs + 24 * transitions + besides, job)


def check_size(states: int, actions: int) -> None:
    within("states", states)
    within("actions", actions)
    within("state-action pairs", states * actions)
