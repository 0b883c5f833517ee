"""From a grid's lists of options to its algorithms, and back to flat options."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import MISSING, fields
from itertools import product
from typing import Any

from untriad._base.errors import InputError, unknown
from untriad.algorithms import Algorithm, Decay, Periodic, Polyak, make_algorithm
from untriad.algorithms.named import POLYAK_OPTIONS, TARGET_OPTIONS

Entry = Algorithm | type[Algorithm]
Options = dict[str, list[Any]]


def kind_of(entry: Entry) -> type[Algorithm]:
    return entry if isinstance(entry, type) else type(entry)


def options_of(entry: Entry) -> list[str]:
    return [*(field.name for field in fields(entry) if field.name != "target"), *TARGET_OPTIONS]


def takers(option: str, entries: list[Entry]) -> list[Entry]:
    """The algorithms that an option is meant for. Beside one with a target network, a baseline stays without."""
    having = [entry for entry in entries if option in options_of(entry)]
    targeted = [entry for entry in having if entry.target is not None]
    return targeted if targeted and option in TARGET_OPTIONS else having


def read_value(option: str, value: Any) -> Any:
    if option == "no_target" and not isinstance(value, bool):
        raise InputError(f"no_target must be true or false, not {value!r}.")
    if isinstance(value, Mapping):
        keys = [field.name for field in fields(Decay)]
        for key in value:
            if key not in keys:
                raise unknown(f"key of a decaying {option}", key, keys)
        if "start" not in value:
            raise InputError(f"A decaying {option} needs a start.")
        return Decay(**value)
    if isinstance(value, str) and option in ("step_size", "ridge", *POLYAK_OPTIONS):
        words = ("auto", "none") if option.endswith("radius") else ("auto",)
        if value not in words:
            raise unknown(option, value, (*words, "a number without quotes"))
    if isinstance(value, Iterable) and not isinstance(value, str | tuple):
        raise InputError(f"{option} must be a value or a list of values, not a list of lists.")
    return value


def overlay(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Both sets of options. If `over` asks for another kind of target network, that of `under` goes."""
    for kind in (POLYAK_OPTIONS, ("target_period",), ("no_target",)):
        values = [over[name] for name in kind if name in over]
        if any(value is not False and not (isinstance(value, list) and False in value) for value in values):
            under = {name: value for name, value in under.items() if name in kind or name not in TARGET_OPTIONS}
    return under | over


def combinations(entry: Entry, options: Options) -> Iterator[Algorithm]:
    base = {} if isinstance(entry, type) else flat(entry)
    for values in product(*options.values()):
        chosen = dict(zip(options, values, strict=True))
        if chosen.get("no_target") and False in options["no_target"]:  # the other options are for the other half
            chosen = {name: value for name, value in chosen.items() if name not in TARGET_OPTIONS} | {"no_target": True}
        yield make_algorithm(kind_of(entry), **overlay(base, chosen))


def flat(algorithm: Algorithm) -> dict[str, Any]:
    """The options from which `make_algorithm` would make it."""
    options = dict(vars(algorithm))
    target = options.pop("target")
    if isinstance(target, Polyak):
        values = ("none" if value is None else value for value in vars(target).values())
        return options | dict(zip(POLYAK_OPTIONS, values, strict=True))
    return options | ({"target_period": target.every} if isinstance(target, Periodic) else {"no_target": True})


def label(algorithm: Algorithm) -> str:
    """The options that are not the algorithm's defaults."""
    kind = type(algorithm)
    defaults = {field.name: field.default for field in fields(kind)} | {"no_target": kind.target is None}
    if isinstance(kind.target, Polyak):
        defaults |= dict(zip(POLYAK_OPTIONS, vars(kind.target).values(), strict=True))
    changed = [
        name if value is True else f"{name}={spelled(value)}"
        for name, value in flat(algorithm).items()
        if value != defaults.get(name, "auto" if name.endswith("radius") else MISSING)
    ]
    return ", ".join(changed) or "defaults"


def spelled(value: Any) -> str:
    if isinstance(value, Decay):
        return f"decay({', '.join(map(spelled, vars(value).values()))})"
    return f"{value:.12g}" if isinstance(value, float) else str(value)
