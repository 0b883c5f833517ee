"""Compressed text, other encodings and workbooks, as the plain UTF-8 that DuckDB reads."""

import bz2
import csv
import gzip
import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from untriad._base.errors import InputError
from untriad.logs.sources.origin import Origin, check_width

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
MAX_WORKBOOK_BYTES = 2**30  # unpacked; a sheet is held in memory

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ENCODINGS = {"utf_8": "utf-8-sig", "utf_16": "utf-16", "cp1252": "cp1252"}  # in order of preference
_BLOCK = 2**18
_BLANK = re.compile(r"^[ \t]+$", re.MULTILINE)


def plain_text(file: Path, copy: Path, origin: Origin) -> Path:
    """`file` if it is UTF-8 with regular lines, and otherwise `copy`, which is made so."""
    if file.suffix.lower() == ".zst":  # DuckDB alone can unpack it
        return file
    opener = _OPENERS.get(file.suffix.lower(), open)
    room = max(shutil.disk_usage(copy.parent).free // 2, file.stat().st_size)
    try:
        with opener(file, "rb") as stream:
            sample, regular = _skim(_blocks(stream, room), opener is open)
        encoding = _encoding(sample, origin) if sample else "utf_8"
        if regular and encoding == "utf_8":
            return file
        with (
            opener(file, "rt", encoding=_ENCODINGS[encoding]) as stream,
            copy.open("w", encoding="utf-8", newline="") as written,
        ):
            written.writelines(_BLANK.sub("", block) for block in _blocks(stream, room))
    except UnicodeError:
        raise InputError(f"Cannot read {origin.name}: its text is in several encodings. Save it as UTF-8.") from None
    except (EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"Cannot read {origin.name}: it is damaged ({error}).") from None
    return copy


def _blocks(stream: IO[Any], room: int) -> Iterator[Any]:
    """Whole lines, up to `room` bytes in all, since a small archive can unpack to fill any disk."""
    while block := stream.read(_BLOCK) + stream.readline(_BLOCK):
        if (room := room - len(block)) < 0:
            raise OSError("it unpacks to more than half of the free space in the temporary folder (TMPDIR)")
        yield block


def _skim(blocks: Iterator[bytes], regular: bool) -> tuple[bytes, bool]:
    """The first lines that are not ASCII, and whether all lines end alike and none starts with a space."""
    sample, returns = b"", None
    for block in blocks:
        if not sample and not block.isascii():
            sample = _whole_characters(block)
        if returns is None:
            returns = b"\r\n" in block
        if regular:
            alike = block.count(b"\r") == block.count(b"\r\n") == block.count(b"\n") if returns else b"\r" not in block
            spaced = block[:1] in b" \t" or any(gap in block and b"\n" + gap in block for gap in (b" ", b"\t"))
            regular = alike and not spaced
        if sample and not regular:
            break
    return sample, regular


def _whole_characters(block: bytes) -> bytes:
    """A long line may be cut inside a character of UTF-8, and any line inside one of UTF-16."""
    end = len(block) // 2 * 2
    while end > _BLOCK and block[end - 1] > 127:
        end -= 2
    return block[:end] if end > _BLOCK else block


def _encoding(sample: bytes, origin: Origin) -> str:
    from charset_normalizer import from_bytes

    # A table is no prose, so each encoding counts that can decode it, however odd the result looks.
    matches = from_bytes(sample, cp_isolation=list(_ENCODINGS), threshold=float("inf"), preemptive_behaviour=False)
    encoding = min((match.encoding for match in matches), key=list(_ENCODINGS).index, default=None)
    if encoding is None:
        raise InputError(f"Cannot read {origin.name}: it is not text in UTF-8, UTF-16 or Windows-1252.")
    if encoding == "cp1252":
        origin.notes.append("The text is not UTF-8, and was read as Windows-1252.")
    return encoding


def sheet_as_text(file: Path, copy: Path, origin: Origin) -> Path:
    """The largest visible sheet of a workbook, written to `copy` as CSV."""
    import python_calamine as calamine

    try:
        if _unpacked_size(file) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{origin.name} unpacks to over {MAX_WORKBOOK_BYTES:,} bytes. Save the sheet as CSV.")
        with calamine.CalamineWorkbook.from_path(file) as book:
            names = [each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible]
            sheets = [book.get_sheet_by_name(name, load_merged_cells=file.suffix.lower() != ".ods") for name in names]
    except (calamine.CalamineError, zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise InputError(f"Cannot read {origin.name} as a workbook: {error}.") from None
    if not (sheets := [sheet for sheet in sheets if sheet.height]):
        raise InputError(f"{origin.name} is empty.")
    sheet = max(sheets, key=lambda each: each.height * each.width)
    check_width(origin.name, sheet.width)
    if len(sheets) > 1:
        origin.warnings.append(
            f"{file.name} has {len(sheets)} sheets, and only the largest, {sheet.name!r}, was read. "
            "To use another, save it as a file of its own."
        )
    with copy.open("w", encoding="utf-8", newline="") as written:
        csv.writer(written).writerows([_cell(value) for value in row] for row in _rows(sheet))
    return copy


def _rows(sheet: Any) -> list[list[Any]]:
    """A cell that is merged over several rows, as an episode's often is, counts in each."""
    rows, (top, left) = sheet.to_python(), sheet.start
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():
        if first >= top and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return rows


def _unpacked_size(file: Path) -> int:
    if not zipfile.is_zipfile(file):
        return file.stat().st_size
    with zipfile.ZipFile(file) as archive:
        return sum(member.file_size for member in archive.infolist())


def _cell(value: Any) -> Any:
    """A sheet holds every number as a float, but the label 7 is not "7.0"."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
