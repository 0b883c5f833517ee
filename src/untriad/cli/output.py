"""All printing. Whatever passes through here stays text: it is never read as markup or as a terminal escape."""

import json
import math
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress, TextColumn
from rich.table import Table
from rich.text import Text

from untriad._base.status import Status
from untriad._base.strict_json import strict
from untriad.reports.wording import plain

_STATUS_STYLES = {Status.CONVERGED: "green", Status.UNSETTLED: "yellow", Status.DIVERGED: "red"}


def readable(value: object) -> str:
    """A value for a summary: four significant digits, and a dash for what is missing."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else plain(value)


def print_line(line: str = "", style: str = "") -> None:
    # Unwrapped, so that a path can be copied whole.
    Console().print(_text(plain(line), style), soft_wrap=True)


def print_prose(line: str, style: str, indent: int) -> None:
    """On a terminal, a long line breaks between words and goes on at `indent`. In a file it stays whole."""
    console, pieces = Console(), [plain(line)]
    if console.is_terminal and len(pieces[0]) > console.width > 2 * indent:
        pieces = textwrap.wrap(pieces[0], console.width, subsequent_indent=" " * indent, break_on_hyphens=False)
    console.print(_text("\n".join(pieces), style), soft_wrap=True)


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """Rows with the same keys. A column that is None throughout is left out."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    columns = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    for key in columns:
        words = isinstance(rows[0][key], str)
        table.add_column(_text(plain(key).replace("_", " ")), justify="left" if words else "right", overflow="fold")
    for row in rows:
        table.add_row(
            *(_text(readable(row[key]), _STATUS_STYLES[row[key]] if key == "status" else "") for key in columns)
        )
    Console().print(table)


def _text(text: str, style: str = "") -> Text:
    encoding = Console().encoding
    return Text(text.encode(encoding, "backslashreplace").decode(encoding), style)


def print_json(result: Mapping[str, Any]) -> None:
    """One strict JSON object, with null for each number that is not finite."""
    print(json.dumps(strict(result), allow_nan=False))


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[..., None]]:
    """A `progress(done, total, note=None)` callback that draws on standard error, if that is a terminal."""
    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[note]}"))
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task(Text(plain(description)).markup, total=None, note="")

        def show(done: float, total: float, note: str | None = None) -> None:
            bar.update(task, completed=done, total=total, note=note or bar.tasks[0].fields["note"])

        yield show
