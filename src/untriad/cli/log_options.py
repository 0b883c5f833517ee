"""The options that say how to read a log."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

import untriad
from untriad.cli.options import count_option

if TYPE_CHECKING:
    from untriad.logs import Log


def _column(description: str, metavar: str = "COLUMN") -> Any:
    return typer.Option(metavar=metavar, help=description)


LogPath = Annotated[
    str, typer.Argument(metavar="LOG", help="A CSV, Parquet, JSON lines, .xlsx or .npz file, or a folder of parts.")
]

Decimal = Annotated[str | None, _column("The decimal mark, where 1.234 or 1,234 could mean two things.", ".|,")]


@dataclass(frozen=True)
class LogOptions:
    """The keywords of `read_log`. A column with a usual name needs no option."""

    state: Annotated[str | None, _column("The state: columns separated by commas, or a prefix.", "COLUMNS")] = None
    action: Annotated[str | None, _column("The action taken.")] = None
    reward: Annotated[str | None, _column("The reward that followed.")] = None
    next_state: Annotated[str | None, _column("The next state, if not the next row's.", "COLUMNS")] = None
    episode: Annotated[str | None, _column("The episode that a row belongs to.")] = None
    time: Annotated[str | None, _column("The step or time that orders an episode's rows.")] = None
    terminated: Annotated[str | None, _column("True where the task ended; a not_… column is inverted.")] = None
    truncated: Annotated[str | None, _column("True where an episode was cut off.")] = None
    mask: Annotated[str | None, _column("A 1 or 0 for each action: whether it was allowed.", "COLUMNS")] = None
    next_mask: Annotated[str | None, _column("The same for the next state.", "COLUMNS")] = None
    propensity: Annotated[str | None, _column("The probability with which the logged action was taken.")] = None
    time_limit: Annotated[int | None, count_option("Episodes of N steps were cut off; shorter ones ended.")] = None
    one_step: Annotated[bool, typer.Option("--one-step", help="Each row is a whole episode, as in a bandit log.")] = (
        False
    )
    decimal: Decimal = None
    date_order: Annotated[str | None, _column("How to read dates such as 01/02/2024.", "dmy|mdy|ymd")] = None

    def read(self, path: str, policy_column: str | None = None) -> "Log":
        return untriad.read_log(path, policy_column=policy_column, **vars(self))
