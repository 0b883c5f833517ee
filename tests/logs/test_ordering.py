"""Times put rows in order, by the one reading that fits them."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from known_logs import corridor, expected, plain, saved, transitions

from untriad import InputError, read_log

D = corridor(60)
DAYS = pd.Timestamp("2023-11-01") + pd.to_timedelta(D.e * 3 + D.t * 14, "D")
HOURS = pd.Timestamp("2024-01-30 06:00") + pd.to_timedelta(D.t * 7, "h")
DURATIONS = np.random.default_rng(1).uniform(1, 30, len(D)).round(2)


def shuffled(**columns):
    return plain(D).assign(**columns).sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    "times",
    [
        *(DAYS.dt.strftime(form) for form in ("%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d.%m.%Y", "%m-%d-%Y", "%Y/%m/%d")),
        *(DAYS.dt.strftime(form) for form in ("%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%a, %d %b %Y", "%G-W%V", "%Y%m%d")),
        *(HOURS.dt.strftime(form) for form in ("%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%Y-%m-%d %I:%M:%S%p")),
        HOURS.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        HOURS.dt.tz_localize("Asia/Tokyo"),
        pd.to_datetime(D.t * 110, unit="m").dt.strftime("%I:%M %p"),
        (pd.Period("2023-08") + D.t).map(lambda month: month.strftime("%b %Y")),
        pd.Period("2023-08") + D.t,
        pd.to_timedelta(D.t * 7, "h"),
        D.t.map("visit {}".format),
    ],
    ids=lambda times: str(times[1]),
)
def test_times_in_any_one_format(times):
    log = read_log(shuffled(timestamp=times), time="timestamp")
    assert (transitions(log), log.warnings) == (expected(D), ())


def test_dates_that_fit_two_formats():
    months = shuffled(date=[f"01/{t + 1:02}/2024" for t in D.t])
    assert transitions(read_log(months)) == expected(D)  # both readings give one order
    frame = shuffled(date=[f"{12 - t % 4}/{1 + t // 4}/2024" for t in 3 - D.t % 4 + D.t // 4 * 4])
    with pytest.raises(InputError, match=r"column 'date'.*--date-order dmy or --date-order mdy"):
        read_log(frame)
    assert transitions(read_log(frame, date_order="dmy")) == expected(D)


def test_a_time_that_fits_no_format_is_named():
    with pytest.raises(InputError, match="row 8, column 'timestamp': '31/02/2024' is not"):
        read_log(
            plain(D).assign(timestamp=DAYS.dt.strftime("%d/%m/%Y").mask(D.index == 7, "31/02/2024")), time="timestamp"
        )


def test_the_machines_time_zone_does_not_count(tmp_path):
    """In New York, 02:30 does not exist on this day, and would be read as 03:30."""
    (tmp_path / "log.csv").write_text("episode,time,s,a,r\n0,2024-03-10 03:10,0,0,2\n0,2024-03-10 02:30,0,0,1\n")
    code = "import sys, untriad; print(next(untriad.read_log(sys.argv[1], time_limit=9).chunks()).rewards)"
    zoned = os.environ | {"TZ": "America/New_York"}
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "log.csv"], env=zoned).strip() == b"[1. 2.]"


@pytest.mark.parametrize("times", [DURATIONS, DURATIONS.round(), np.where(D.index % 9, DURATIONS, np.nan), "noon"])
@pytest.mark.parametrize("without", [[], ["episode"], ["next_state"], ["episode", "next_state"]])
def test_a_column_named_time_that_is_no_clock(times, without):
    log = read_log(plain(D).drop(columns=without).assign(time=times))
    assert transitions(log) == expected(D, "next_state" not in without)
    assert "'time'" in log.warnings[0]


def test_states_alone_can_contradict_a_time():
    frame = plain(D).drop(columns=["next_state", "terminated", "truncated"])
    assert transitions(read_log(frame.assign(time=DURATIONS))) == transitions(read_log(frame))


@pytest.mark.parametrize("without", [[], ["episode"], ["next_state"]])
def test_a_true_time_orders_shuffled_rows(without):
    log = read_log(shuffled(time=D.index * 1.5 + 100).drop(columns=without))
    assert (transitions(log), log.warnings) == (expected(D, "next_state" not in without), ())


def test_newest_first(tmp_path):
    frame = plain(D).drop(columns=["episode", "next_state"]).assign(time=D.index * 1.5 + 100)[::-1]
    assert transitions(read_log(saved(frame, tmp_path / "log.csv"))) == expected(D, next_states=False)


def test_a_named_time_is_obeyed():
    log = read_log(plain(D).assign(time=DURATIONS), time="time")
    assert transitions(log) != expected(D)
    assert "goes on after its end flag, 'terminated' or 'truncated'" in " ".join(log.warnings)
