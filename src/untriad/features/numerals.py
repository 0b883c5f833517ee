"""Numbers as people write them: with currency, percent signs, grouped thousands, or a word where one is missing.

The patterns suit both Python and DuckDB, so that logs and states to predict for are read alike.
"""

import math
import re
from collections.abc import Iterable, Sequence

MARKS = (".", ",")
# In lower case. The first set is what programs write; people choose the second, and may mean a label by it.
NULLS = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat", r"\n"))
GAPS = NULLS | {
    *("none", "nil", "missing", "unknown", "undefined", "not available", "not recorded", "no data"),
    *("not applicable", "not known", "not given", "not provided", "no answer", "unk", "tbd", "n/d", "k.a."),
    *("n.a.", "n.a", "n.d.", "-", "--", "–", "—", "?", "."),
    *("#value!", "#div/0!", "#ref!", "#num!", "#null!", "#name?"),
}
# Digits that spell a label: no one pads or parts an amount so.
CODE = r"[-+]?0[0-9]+|[-+]?[0-9.]+(_[0-9.]+)+"

_SPACES = " \u00a0\u202f\u2009"
_CURRENCY = "[A-Z]{0,2}[$€£¥₹₩₽₺₪฿₫₴₦₱]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|BRL|MXN|ZAR|kr|zł|Kč"
NEGATIVE = "^[^0-9]*[-−–(]|[-−–]$"
EXPONENT = "[0-9]([eE][-+]?[0-9]+)"
_EITHER = re.compile(r"[-+]?([1-9][0-9]{0,2}(\.[0-9]{3})?|0)")


def _pattern(decimal: str, grouping: str) -> str:
    gap, part = f"[{_SPACES}]*", f"[{grouping}'’{_SPACES}]"
    indian = "|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}" if grouping == "," else ""
    digits = f"(([0-9]+|[1-9][0-9]{{0,2}}({part}[0-9]{{3}})+{indian})([{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    amount = f"(({_CURRENCY}){gap})?{digits}([eE][-+]?[0-9]+)?({gap}({_CURRENCY}|%))?"
    signed = f"(({_CURRENCY}){gap})?([-+−–]{gap}{amount}|[(]{gap}{amount}{gap}[)])"
    return f"{signed}|{amount}[-−–]?"


PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}  # by decimal mark


class NotationError(ValueError):
    """`text` keeps a column from being read as numbers. `complaint` has {} in its place."""

    def __init__(self, text: str, complaint: str) -> None:
        super().__init__(complaint.replace("{}", repr(text)))
        self.text, self.complaint = text, complaint


def fits(text: str, mark: str) -> bool:
    return re.fullmatch(PATTERNS[mark], text) is not None


def is_numeral(text: str) -> bool:
    return any(fits(text, mark) for mark in MARKS)


def points_may_group(texts: Iterable[str]) -> bool:
    """Whether each of these plain numbers could be whole, if points part thousands."""
    return all(_EITHER.fullmatch(text.strip()) or text.strip().lower() in GAPS for text in texts)


def _proofs(texts: Iterable[str]) -> dict[str, str]:
    """For each decimal mark, a text that only it can read."""
    found = ((text, [mark for mark in MARKS if fits(text, mark)]) for text in texts)
    return {marks[0]: text for text, marks in found if len(marks) == 1}


def sole_mark(texts: Iterable[str | None]) -> str | None:
    """The decimal mark, if these cells show it beyond doubt."""
    proofs = _proofs(text.strip() for text in set(texts) if text)
    return next(iter(proofs)) if len(proofs) == 1 else None


def decimal_mark(texts: Sequence[str]) -> tuple[str | None, str]:
    """The decimal mark that a column's numerals prove or suggest, or None; and the numeral in doubt, if any."""
    proofs = _proofs(texts)
    if len(proofs) > 1:
        raise NotationError(
            proofs[","], f"{{}} and {proofs['.']!r} have different decimal marks. Write all with a decimal point."
        )
    if proofs:
        return next(iter(proofs)), ""
    # All that is left with a mark is like 1.234 or 1,234.
    marked = [text for text in texts if re.search("[.,]", text)]
    if not marked or all(re.search("[$£]", text) and "R$" not in text for text in marked):
        return ".", ""
    used = {mark for mark in MARKS for text in marked if mark in text}
    # A program that keeps the last 0 of 1.230 would not write 512 without decimals.
    padded = any(re.search("[.,][0-9]{2}0", text) for text in marked)
    if len(used) == 1 and padded and has_hundreds(texts):
        return "," if used == {"."} else ".", marked[0]
    return None, marked[0]


def has_hundreds(texts: Iterable[str]) -> bool:
    """Whether one of these is a whole number of three digits, as stands beside grouped thousands."""
    return any(re.fullmatch("[^0-9.,]*[1-9][0-9]{2}[^0-9.,]*", text) for text in texts)


def check_units(texts: Sequence[str]) -> None:
    """Refuse numerals that are not of one kind."""
    currencies = {match[0]: text for text in texts if (match := re.search(_CURRENCY, text))}
    if len(currencies) > 1:
        first, second, *_ = currencies.values()
        raise NotationError(second, f"{{}} and {first!r} are in different currencies.")
    percent = [text for text in texts if "%" in text]
    if percent and (others := [text for text in texts if "%" not in text and re.search("[1-9]", text)]):
        raise NotationError(others[0], f"{{}} has no percent sign, but {percent[0]!r} has one. Write all alike.")


def to_number(text: str, mark: str) -> float:
    """The value of a numeral that fits `mark`. A percentage is its share of 1."""
    exponent = re.search(EXPONENT, text)
    digits = re.sub(f"[^0-9{mark}]", "", re.sub(EXPONENT, lambda match: match[0][0], text)).replace(",", ".")
    value = float(digits + (exponent[1] if exponent else "")) / (100 if "%" in text else 1)
    return -value if re.search(NEGATIVE, text) else value


def read_numbers(texts: Iterable[str]) -> dict[str, float]:
    """The value of each text that is a numeral, and NaN for each that marks a gap."""
    stripped = {text: text.strip() for text in texts}
    numerals = sorted({text for text in stripped.values() if is_numeral(text)})
    check_units(numerals)
    mark = decimal_mark(numerals)[0] or "."
    values = {text: to_number(text, mark) for text in numerals}
    return {
        text: values.get(bare, math.nan) for text, bare in stripped.items() if bare in values or bare.lower() in GAPS
    }
