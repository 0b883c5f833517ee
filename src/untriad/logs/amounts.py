"""Whether a column holds labels or amounts, and the amounts of one that is written for people."""

import re
from collections.abc import Sequence
from typing import Any

from untriad.features import numerals
from untriad.logs.cells import Cells, absent, cast, chosen_gap, examples, number, refuse_words
from untriad.logs.database import literal
from untriad.logs.tables import Table

_FEW_LEVELS = 10  # whole numbers with a word among them, such as 1, 2, 3 and "more", are a category


def as_amounts(table: Table, group: Sequence[Cells]) -> list[Cells]:
    """These fields, which hold one quantity, with their numerals read as numbers."""
    texts = [cells for cells in group if not cells.field.typed]
    samples = table.sample([cells.field for cells in texts])
    if not any(
        cells.numerals or (cells.points and points_in_doubt(table, sample, late=True))
        for cells, sample in zip(texts, samples, strict=True)
    ):
        return list(group)
    written = [text for text in examples(table, [cells.field for cells in texts]) if numerals.is_numeral(text)]
    try:
        numerals.check_units(written)
        mark = table.decimal or _decimal_mark(table, written, texts[0].field.name)
        if misfits := [text for text in written if not numerals.fits(text, mark)]:
            raise numerals.NotationError(misfits[0], f"{{}} is not a number with the decimal mark {mark!r}.")
    except numerals.NotationError as error:
        for cells in texts:
            table.refuse(cells.field, f"{cells.text} = {literal(error.text)}", error.complaint)
        raise
    if mark == "." and not any(cells.numerals for cells in texts):
        return list(group)
    return [cells if cells.field.typed else _converted(table, cells, mark) for cells in group]


def points_in_doubt(table: Table, sample: Sequence[Any], late: bool = False) -> bool:
    """Whether the points in a column that starts so may part thousands. With `late`, hundreds may yet come."""
    if table.decimal is not None:
        return table.decimal == ","
    texts = set(sample) - {None}
    if not numerals.points_may_group(texts):
        return False
    foreign = table.origin.separator not in ("", ",")
    return late or numerals.has_hundreds(texts) or (foreign and table.usual_decimal != ".")


def _decimal_mark(table: Table, written: list[str], name: str) -> str:
    mark, doubt = numerals.decimal_mark(written)
    if not doubt:
        return mark or "."
    separator, point = table.origin.separator, "." in doubt
    mark = mark or table.usual_decimal
    if mark is None and ("€" in doubt or separator == ";" or not (point or separator in ("", ","))):
        complaint = f"the {'point' if point else 'comma'} in {{}} could mark decimals or thousands. Say which mark is "
        raise numerals.NotationError(doubt, complaint + "the decimal one, with --decimal . or --decimal ,")
    mark = mark or "."
    if mark not in doubt:
        line = f"In {name!r}, the mark in {doubt!r} is taken to part thousands. --decimal names the decimal mark."
        ordinary = not point and separator in ("", ",") and numerals.has_hundreds(written)
        (table.origin.notes if ordinary or mark == table.usual_decimal else table.origin.warnings).append(line)
    return mark


def _converted(table: Table, cells: Cells, mark: str) -> Cells:
    """As `numerals.to_number`, for each cell."""
    cell, exponent = cells.text, literal(numerals.EXPONENT)
    digits = f"regexp_replace(regexp_replace({cell}, '[eE][-+]?[0-9]+', ''), '[^0-9{mark}]', '', 'g')"
    size = f"TRY_CAST(replace({digits}, ',', '.') || regexp_extract({cell}, {exponent}, 1) AS DOUBLE)"
    scale = f"if(regexp_matches({cell}, {literal(numerals.NEGATIVE)}), -1, 1) * if(contains({cell}, '%'), 100, 1)"
    plain = cells.number
    if mark == ",":  # most cells need only their comma changed
        swapped = cast(cells.field._replace(sql=f"replace(replace({cell}, '.', '!'), ',', '.')"))
        plain = f"nullif({swapped}, 'nan'::DOUBLE)"
    fits = f"regexp_full_match({cell}, {literal(numerals.PATTERNS[mark])})"
    value = f"coalesce({plain}, CASE WHEN {fits} THEN {size} / ({scale}) END)"
    numbers, whole = table.one(
        f"SELECT count(v), bool_and(v = trunc(v) AND abs(v) < 9e15) FROM (SELECT {value} AS v FROM source)"
    )
    words = cells.words + cells.numbers - numbers
    exact = f"TRY_CAST({value} AS BIGINT)"
    return cells._replace(number=value, exact=exact, numbers=numbers, words=words, numerals=0, whole=whole is not False)


def spelt_as_labels(table: Table, cells: Cells) -> bool:
    """Whether reading these cells as numbers would merge or change labels: 007, 1_12, 1.10 beside 1.1, or a hash."""
    if cells.codes:
        return True
    if cells.field.type.startswith(("FLOAT", "DOUBLE")) or (cells.proof and cells.whole):
        return False
    (sample,) = table.sample([cells.field])
    texts = [str(value).strip() for value in sample if value is not None]
    if not cells.whole and all(re.fullmatch(r"-?\d+|", text) for text in texts):  # too many digits for an int64?
        other = rf"SELECT 1 FROM source WHERE NOT regexp_full_match({cells.text}, '-?\d+') LIMIT 1"
        if not table.one(other):
            return True
    if cells.field.typed or (len(set(texts)) > max(len(texts) // 2, _FEW_LEVELS) and not cells.whole):
        return False
    # 2 and 2.0 are one label, and so are all the ways of writing a number with a point and an exponent.
    spelling = rf"regexp_replace(ltrim({cells.text}, '+'), '^-(0)(\.0*)?$|\.0*$', '\1')"
    plain = rf"{number(cells.field)} IS NOT NULL AND NOT regexp_matches({cells.text}, '[eE][-+]|\.\d*[eE]')"
    labels, numbers, padded = table.one(
        f"SELECT count(DISTINCT {spelling}), count(DISTINCT {number(cells.field)}), "
        f"bool_or(regexp_matches({cells.text}, '^0[0-9]')) FROM source WHERE {plain}"
    )
    return labels > numbers or bool(padded)


def as_choices(table: Table, cells: Cells) -> tuple[str, Cells]:
    """The kind (text, integer or number) of a column of actions or episodes. "10%" is a label here."""
    foreign = 0 < cells.numerals == cells.words and table.origin.separator not in ("", ",")
    if foreign and all(re.fullmatch(r"-?\d+(,\d+)?", text) for text in examples(table, [cells.field])):
        (cells,) = as_amounts(table, [cells])
    if not cells.numeric or spelt_as_labels(table, cells):
        return "text", cells
    return "integer" if cells.whole else "number", cells


def as_state(table: Table, pair: Sequence[Cells], alone: bool) -> tuple[str, list[Cells]]:
    """The kind of a column of the state and of its next value, and how to read them. `alone`: it is the whole state."""
    name, pair = pair[0].field.name, list(pair)
    words, written = sum(cells.words for cells in pair), sum(cells.numerals for cells in pair)
    if words - written >= sum(cells.numbers for cells in pair) + written and words:
        return "text", pair
    if not words and _gaps_are_labels(table, pair[0]):
        return "text", [cells._replace(words=1) for cells in pair]
    if written and _tuples(table, pair, alone):
        table.origin.warnings.append(
            f"The states in {name!r} are taken as labels. If their commas mark decimals, give --decimal ,"
        )
        return "text", pair
    if any(spelt_as_labels(table, cells) if alone and not written else cells.codes for cells in pair):
        return "text", pair
    amounts = as_amounts(table, pair)
    whole = all(cells.whole for cells in amounts)
    if any(cells.words for cells in amounts):
        # A word among ids names a state, such as "end". Among measurements it stands for a gap.
        if whole and not written and (alone or _levels(table, amounts[0]) <= _FEW_LEVELS):
            return "text", pair
        for cells in amounts:
            _allow_words(table, cells)
    return "integer" if whole and alone else "number", amounts


def _gaps_are_labels(table: Table, cells: Cells) -> bool:
    """Whether words such as "none" and "unknown" stand alone, or differ from each other in a short list of levels."""
    if cells.full or cells.field.typed or not cells.whole:
        return False
    (words,) = table.one(f"SELECT count(DISTINCT lower({cells.text})) FROM source WHERE {chosen_gap(cells.field)}")
    return words > bool(cells.numbers) and _levels(table, cells) <= _FEW_LEVELS


def _tuples(table: Table, pair: list[Cells], alone: bool) -> bool:
    """Whether numerals such as 1,2 or (1,2) name cells of a grid."""
    if table.decimal or any(cells.numbers for cells in pair if cells.points):
        return False
    texts = examples(table, [cells.field for cells in pair])
    if all(re.fullmatch(r"\(\d+(,\d+)?\)", text) for text in texts):
        return True
    paired = all(re.fullmatch(r"-?\d+,\d{1,2}", text) for text in texts)
    return alone and paired and table.origin.separator in ("", ",")


def _levels(table: Table, cells: Cells) -> int:
    return (
        table.one(f"SELECT count(*) FROM (SELECT DISTINCT {cells.number} FROM source LIMIT {_FEW_LEVELS + 2})")[0] - 1
    )


def _allow_words(table: Table, cells: Cells) -> None:
    """A few words without digits are gaps, with a warning. Others may be numbers that were not understood."""
    if not cells.words:
        return
    unread = f"{cells.number} IS NULL AND NOT {absent(cells.field)}"
    table.refuse(cells.field, rf"{unread} AND regexp_matches({cells.text}, '\pN')", "{} is not a number.")
    words = [
        word for (word,) in table.all(f"SELECT DISTINCT {cells.text} FROM source WHERE {unread} ORDER BY 1 LIMIT 6")
    ]
    if len(words) > 5 or 3 * cells.words > cells.numbers:
        refuse_words(table, cells)
    table.origin.warnings.append(
        f"{cells.field.name!r} holds numbers, so {', '.join(f'{word!r:.40}' for word in words)} in {cells.words:,} of "
        "its rows counts as a gap."
    )
