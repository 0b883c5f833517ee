"""The one exception for bad input, and the checks that all input goes through."""

import difflib
import importlib
import math
import numbers
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names the cause."""


class MissingExtraError(InputError, ImportError):
    """The request needs a library that is not installed. The message gives the command that installs it."""


class RowError(InputError):
    """Its arguments are the words before a row's number, that number, and the words after it."""

    def __str__(self) -> str:
        return "{} {} {}".format(*self.args)

    def after(self, rows: int) -> "RowError":
        """For a table that has as many rows before those which were read."""
        return RowError(self.args[0], self.args[1] + rows, self.args[2])


def unknown(kind: str, name: object, valid: Iterable[str]) -> InputError:
    """The error for a name that is not among `valid`, with the nearest one that is."""
    choices = list(valid)
    nearest = difflib.get_close_matches(str(name)[:200].lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r:.200}.{hint} Choose from: {', '.join(choices)}.")


@contextmanager
def located(place: object) -> Iterator[None]:
    """Say where a mistake is."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def number(name: str, value: object, low: float = 0.0, high: float = math.inf, *, above: bool = False) -> float:
    """`value` as a finite float from `low` to `high`; with `above`, `low` itself is refused."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        with suppress(OverflowError):  # a whole number that no float holds
            result = float(value)
            if math.isfinite(result) and (result > low if above else result >= low) and result <= high:
                return result
    wanted = f"above {low:g}" if above else f"of at least {low:g}"
    if high < math.inf:
        wanted += f" and at most {high:g}"
    raise InputError(f"{name} must be a number {wanted}, not {value!r:.80}.")


def whole(name: str, value: object, low: int = 1, high: int = 2**62) -> int:
    """`value` as an int from `low` to `high`. A float such as 1e6 counts."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        exact = int(value) if isinstance(value, numbers.Integral) else float(value)
        if low <= exact <= high and exact == int(exact):
            return int(exact)
    wanted = f"of at least {low:,}" if high == 2**62 else f"from {low:,} to {high:,}"
    raise InputError(f"{name} must be a whole number {wanted}, not {value!r:.80}.")


def optional(module: str, extra: str) -> Any:
    """Import a module that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        from importlib.metadata import requires

        # The libraries themselves are named: an install from a wheel or a URL leaves no folder to install from.
        declared = (each.partition(";") for each in requires("untriad") or ())
        wanted = " ".join(f'"{name.strip()}"' for name, _, marker in declared if f"'{extra}'" in marker)
        raise MissingExtraError(
            f"This needs {error.name}, from untriad's {extra!r} extra. To install it, run: pip install {wanted}"
        ) from None
