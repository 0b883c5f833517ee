"""Making and saving figures."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from untriad._base.errors import InputError
from untriad._base.files import replacing

_FORMATS = (".png", ".svg", ".pdf")


class _NotebookFigure(Figure):
    """A figure that a notebook can show although pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def new_figure(width: float = 7.0, height: float = 4.2) -> Figure:
    """An empty figure of that size in inches."""
    return _NotebookFigure(figsize=(width, height), dpi=120, layout="constrained")


def printable(text: str) -> str:
    """A user's text without control characters, which no font draws and an SVG file may not hold."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def check_format(path: Path) -> None:
    """Refuse a name that `save` would, so that callers can find out before a long run."""
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"Cannot save a figure as {path}: its name must end in one of {', '.join(_FORMATS)}.")


def save(figure: Figure, path: Path) -> None:
    check_format(path)
    with replacing(path) as scratch:
        figure.savefig(scratch)
