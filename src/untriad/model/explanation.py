"""What a learned policy relies on, and where it differs from its log. A model's file keeps these, but no logged row."""

from dataclasses import dataclass, fields
from typing import Any

from untriad._base.errors import InputError
from untriad.features.labels import Label


@dataclass(frozen=True)
class Change:
    logged: Label  # the action that the log took
    policy: Label  # the one that the policy takes in its place
    share: float  # of the logged decisions


@dataclass(frozen=True)
class Region:
    """Some states in which the policy takes one action far more often than the log did."""

    condition: str  # "everywhere" if there is none
    share: float  # of the logged decisions that lie in it
    action: Label
    policy_rate: float  # how often the policy takes `action` there
    logged_rate: float  # how often the log did
    instead_of: Label  # the action that loses most there


@dataclass(frozen=True)
class Departures:
    share: float  # of the logged decisions in which the policy takes another action
    changes: tuple[Change, ...]  # the commonest, largest first
    regions: tuple[Region, ...]  # they do not overlap; the one that changes most decisions comes first


@dataclass(frozen=True)
class Explanation:
    importance: dict[str, float] | None
    departures: Departures

    @staticmethod
    def from_json(entry: Any) -> "Explanation":
        match entry:
            case {
                "importance": dict() | None as importance,
                "departures": {"share": share, "changes": [*changes], "regions": [*regions]},
            } if all(map(_is_share, (share, *(importance or {}).values()))):
                return Explanation(importance, Departures(share, _records(Change, changes), _records(Region, regions)))
        raise _damaged()


def _records(kind: Any, entries: list[Any]) -> tuple[Any, ...]:
    types: dict[str, Any] = {each.name: each.type for each in fields(kind)}
    for entry in entries:
        if not isinstance(entry, dict) or not all(isinstance(entry.get(key, ...), types[key]) for key in types):
            raise _damaged()
        if not all(_is_share(entry[key]) for key in types if types[key] is float):
            raise _damaged()
    return tuple(kind(*(entry[key] for key in types)) for entry in entries)


def _is_share(value: Any) -> bool:
    return isinstance(value, float) and 0 <= value <= 1


def _damaged() -> InputError:
    return InputError("Its header is damaged: 'explanation' must hold the columns' importance, and the departures.")
