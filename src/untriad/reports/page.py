"""One page to send to a colleague. It holds no script, and asks for nothing outside itself."""

import os
import tempfile
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from untriad._base.errors import InputError
from untriad._base.files import replacing
from untriad.reports import sections
from untriad.reports.findings import Findings, LearnedFindings
from untriad.reports.markup import bullets, tag
from untriad.reports.wording import quantity

_OPENING = '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="untriad">'
_NOTHING_ELSE = "default-src 'none'; style-src 'unsafe-inline'"


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Refuse a path that cannot be written, or where writing would lose anything but an earlier report."""
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot save a report as {path}: its name must end in .html.")
    path = Path(os.path.expanduser(path))
    try:
        ours = _is_report(path)
        tempfile.TemporaryFile(dir=next(each for each in path.absolute().parents if each.exists())).close()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot write {path}: {getattr(error, 'strerror', error)}.") from error
    if not ours:
        raise InputError(f"{path} exists and is not a report, so it is left as it is. Give the report another name.")
    return path


def _is_report(path: Path) -> bool:
    """No file counts as one, and so does an empty one."""
    try:
        path.stat()
    except FileNotFoundError:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_OPENING)) in (b"", _OPENING.encode())


def write_page(path: str | os.PathLike[str], findings: Findings) -> None:
    path, common = check_destination(path), findings.common
    style = tag("style")
    style.text = files(__package__).joinpath("page.css").read_text("utf-8")
    head = (
        tag("meta", content=_NOTHING_ELSE, **{"http-equiv": "Content-Security-Policy"}),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),  # or a browser would ask the server for one
        tag("title", findings.verdict()),
        style,
    )
    cautions = findings.cautions()
    measure = f"Values are the {quantity(common)}, estimated from {common.n_rows:,} logged decisions."
    body = tag(
        "body",
        tag("header", tag("p.kicker", "What the log says"), tag("h1", findings.verdict()), tag("p", measure)),
        tag("section.cautions", tag("h2", "Read this first"), bullets(cautions)) if cautions else None,
        sections.values(findings),
        sections.segments(findings),
        *(sections.policy(findings.model) if isinstance(findings, LearnedFindings) else ()),
        sections.coverage(findings),
        sections.provenance(findings),
        tag("footer", f"Made with untriad {version('untriad')}."),
    )
    text = f"{_OPENING}{''.join(map(_written, head))}</head>{_written(body)}</html>\n"
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())


def _written(element: Element) -> str:
    return tostring(element, "unicode", "html")
