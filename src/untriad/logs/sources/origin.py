"""What every source says about the table that it gives."""

from dataclasses import dataclass, field

from untriad._base.errors import InputError

MAX_COLUMNS = 4096


@dataclass
class Origin:
    name: str  # for messages
    separator: str = ""  # of a text file's cells, which tells how its numbers may be written
    head: str = "given"  # the relation that gives the first rows at the least cost
    unusable: dict[str, str] = field(default_factory=dict)  # columns that were left out, and what is wrong with each
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{name} has {columns:,} columns; the limit is {MAX_COLUMNS:,}.")
