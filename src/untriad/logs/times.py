"""Dates and times as numbers that put rows in order."""

import itertools
import re

from untriad._base.errors import InputError
from untriad.logs.tables import Field, Table

DATE_ORDERS = {"dmy": "day", "mdy": "month", "ymd": "year"}  # and what comes first

_ISO = r"CASE WHEN regexp_matches(time_0, '^\d{4}[-/]\d+[-/]') THEN epoch_us(TRY_CAST(time_0 AS TIMESTAMPTZ)) END"
_MONTHS = "['jan', 'feb', 'mar', 'apr', 'may', 'jun', 'jul', 'aug', 'sep', 'oct', 'nov', 'dec']"
_PART = r"([a-z]+|\d+)(?:st|nd|rd|th)?[-/., ]+"
_DATE = rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?{_PART}{_PART}(\d+)\.?[t, ]*(.*)$"
_HALF_DAY = 12 * 3600 * 10**6
_FAR_LONGER = 5


class AmbiguousDatesError(InputError):
    """Two readings fit every date, and order the rows differently."""


def read_times(table: Table, field: Field, episodes: bool, date_order: str | None) -> None:
    """Turn the text in `steps.time_0` into numbers, by the one reading that fits every row."""
    dates = {order: _date(order) for order in DATE_ORDERS if date_order in (None, order)}
    failures = []
    for readings in ({"iso": _ISO}, dates, {"clock": _clock()}, _numbered(table)):
        if not readings:
            continue
        unread = ", ".join(f"min(place) FILTER (({sql}) IS NULL)" for sql in readings.values())
        # Most readings fail at once, so the first rows are tried first.
        places = table.one(f"SELECT {unread} FROM (FROM steps WHERE time_0 IS NOT NULL LIMIT 200)")
        if None in places:
            places = table.one(f"SELECT {unread} FROM steps WHERE time_0 IS NOT NULL")
        if fitting := {name: sql for (name, sql), place in zip(readings.items(), places, strict=True) if not place}:
            chosen = _choose(table, field, fitting, episodes)
            table.all(f"ALTER TABLE steps ALTER time_0 TYPE BIGINT USING {chosen}")
            return
        failures += places
    wanted = "a number, or a time such as 2024-01-31 09:30 that is written as the others are"
    table.refuse(field, f"place = {max(failures)}", f"{{}} is not {wanted} (--time none keeps the file's order).")


def _choose(table: Table, field: Field, fitting: dict[str, str], episodes: bool) -> str:
    if "ymd" in fitting and len(fitting) > 1:
        # Years of two digits pass for days. Read the wrong way round, a few months spread over thirty years.
        spans = table.one(f"SELECT {', '.join(f'max({sql}) - min({sql})' for sql in fitting.values())} FROM steps")
        by_order = dict(zip(fitting, spans, strict=True))
        own = by_order.pop("ymd")
        if own * _FAR_LONGER < min(by_order.values()):
            return fitting["ymd"]
        if own > _FAR_LONGER * min(by_order.values()):
            del fitting["ymd"]
    within = "PARTITION BY episode_0" if episodes else ""
    for (one, first), (other, second) in itertools.combinations(fitting.items(), 2):
        rows = f"SELECT *, {first} AS one, {second} AS other FROM steps"
        falls = f"SELECT place FROM ({rows}) QUALIFY other < lag(other) OVER ({within} ORDER BY one, place)"
        if row := table.one(f"SELECT min(place) FROM ({falls})")[0]:
            (text,) = table.one(f"SELECT time_0 FROM steps WHERE place = {row}")
            complaint = (
                f"{text!r:.80} may have the {DATE_ORDERS[one]} or the {DATE_ORDERS[other]} first, and the order of the "
                f"rows depends on it. Give --date-order {one} or --date-order {other}."
            )
            raise AmbiguousDatesError(str(table.error(row, field.name, complaint)))
    return next(iter(fitting.values()))


def _date(order: str) -> str:
    """SQL for a date with its parts in this order, or a month and its year, and then perhaps a time of day."""
    text = r"regexp_replace(lower(time_0), '^(\d{4})[-/.](\d\d?)$', '\1-\2-1')"
    text = rf"regexp_replace({text}, '^([a-z]+|\d\d?)[-/., ]+(\d{{4}})$', '1-\1-\2')"
    day, month, year = (f"p.{letter}" for letter in "dmy")
    month = f"coalesce(list_position({_MONTHS}, left({month}, 3))::VARCHAR, {month})"
    year = f"CASE len({year}) WHEN 4 THEN {year} WHEN 2 THEN if({year} < '69', '20', '19') || {year} END"
    moment = _moment(f"{year} || '-' || {month} || '-' || {day}", "p.clock")
    parts = f"regexp_extract({text}, '{_DATE}', {[*order, 'clock']})"
    return f"list_transform([{parts}], lambda p: {moment})[1]"


def _moment(date: str, clock: str) -> str:
    """SQL for the microseconds of an ISO date and a time of day in lower case, which may have am or pm."""
    plain = rf"upper(regexp_replace(regexp_replace({clock}, ' ?[ap]\.?m\b\.?', ''), ' ([-+])', '\1'))"
    noon = f"starts_with({clock}, '12')"
    shift = (
        rf"CASE regexp_extract({clock}, '([ap])\.?m\b', 1) WHEN 'p' THEN (NOT {noon})::INT WHEN 'a' THEN -{noon}::INT"
    )
    return f"epoch_us(TRY_CAST(trim({date} || ' ' || {plain}) AS TIMESTAMPTZ)) + {_HALF_DAY} * ({shift} ELSE 0 END)"


def _clock() -> str:
    """SQL for a time of day, or a length of time such as 25:10:00 or 3 days."""
    of_day = _moment("'1970-01-01'", "lower(time_0)")
    return f"coalesce({of_day}, epoch_us(TRY_CAST(time_0 AS INTERVAL)))"


def _numbered(table: Table) -> dict[str, str]:
    """The reading of "visit 3", "2024-W07" or "2024Q1", if the first time is like that."""
    (first,) = table.one("SELECT time_0 FROM steps WHERE time_0 IS NOT NULL LIMIT 1")
    match = re.fullmatch(r"(\d{4})?([-_ ]?[A-Za-z]+[-_ ]?)\d+", first)
    if not match:
        return {}
    pattern = rf"^(\d{{{4 if match[1] else 0}}}){match[2]}(\d+)$"
    year, count = (f"TRY_CAST(regexp_extract(time_0, '{pattern}', {i}) AS INTEGER)::BIGINT" for i in (1, 2))
    return {"numbered": f"coalesce({year}, 0) * {2**32} + {count}"}
