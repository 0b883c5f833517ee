"""The largest problem that is accepted."""

from untriad.errors import InputError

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


def check_size(states: int, actions: int) -> None:
    within("states", states)
    within("actions", actions)
    within("state-action pairs", states * actions)
