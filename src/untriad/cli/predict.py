"""`untriad predict`."""

import csv
import io
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import untriad
from untriad._base.errors import InputError
from untriad.cli.log_options import Decimal
from untriad.cli.options import Json
from untriad.cli.output import plain, print_json

_FORMULA = re.compile(r"[\t\r]|\s*(?![-+]?\d*\.?\d+\Z)[-+=@]")
_ROWS_AT_ONCE = 65_536


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file saved by learn or train.")],
    states: Annotated[
        Path,
        typer.Argument(metavar="STATES", help="A table with the model's state columns, in any form that a log takes."),
    ],
    *,
    mask: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A list, or COLUMN_0, COLUMN_1, ..., of the allowed actions.")
    ] = None,
    decimal: Decimal = None,
    as_json: Json = False,
) -> None:
    """Give a model's best action and its value for each state in a table.

    Prints CSV: the state columns, action and value. The action is empty where none is allowed.

    \b
    Example:
      untriad predict policy.npz states.csv > actions.csv
    """
    import numpy as np

    from untriad.logs import read_columns

    loaded = untriad.load_model(model)
    worded = [c.name for c in loaded.schema.columns if any(isinstance(label, str) for label in c.labels or ())]
    table = read_columns(states, as_text=worded, needed=[*loaded.schema.names, *filter(None, [mask])], decimal=decimal)
    try:
        answer = loaded.tabulate(table, mask)
    except InputError as error:
        raise InputError(f"{states}: {error}") from None
    if answer.unseen:
        print(
            f"Note: {answer.unseen:,} of {len(answer.value):,} rows hold a state or label that the model has not seen. "
            "Their answers rest on what the known ones share.",
            file=sys.stderr,
        )
    if as_json:
        print_json(answer._asdict())
        return
    names = [f"state.{name}" if name in ("action", "value") else name for name in answer.states]
    columns = [*answer.states.values(), answer.action, answer.value]
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale's encoding may not hold the labels
        sys.stdout.reconfigure(encoding="utf-8")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    terminal = sys.stdout.isatty()
    writer.writerow(_cells([*names, "action", "value"], terminal))
    for start in range(0, len(answer.value), _ROWS_AT_ONCE):
        parts = [column[start : start + _ROWS_AT_ONCE] for column in columns]
        parts = [
            np.where(np.isnan(part), np.array(None), part) if part.dtype.kind == "f" and np.isnan(part).any() else part
            for part in parts
        ]
        cells = [part.tolist() if part.dtype.kind in "biuf" else _cells(part.tolist(), terminal) for part in parts]
        writer.writerows(zip(*cells, strict=True))


def _cells(values: list[Any], terminal: bool) -> list[Any]:
    """Text that neither a spreadsheet nor a terminal would run."""
    texts = {value: plain(value) if terminal else value for value in set(values) if isinstance(value, str)}
    safe = {value: f"'{text}" if _FORMULA.match(text) else text for value, text in texts.items()}
    return [safe.get(value, value) for value in values]
