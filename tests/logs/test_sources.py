"""Files, folders and frames of every kind hold the same log."""

import bz2
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest
from damage import attempt, damaged_bytes
from known_logs import corridor, expected, plain, saved, transitions

from untriad import InputError, read_log
from untriad.logs import read_columns

D = corridor(30)
FRAME = plain(D)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("log.csv", {"sep": ";", "decimal": ",", "encoding": "cp1252"}),
        ("log.txt", {"sep": "\t", "encoding": "utf-16"}),
        ("log.csv", {"encoding": "utf-8-sig", "lineterminator": "\r"}),
        ("log.csv.bz2", {}),
        ("log.csv.xz", {}),
        ("log.tsv.gz", {"sep": "\t", "encoding": "utf-16"}),
    ],
)
@pytest.mark.parametrize("block", [2**18, 101])
def test_encodings_and_compression(tmp_path, monkeypatch, name, options, block):
    monkeypatch.setattr("untriad.logs.sources.unpacking._BLOCK", block)
    labels = ["attendre", "fermé à 5 €"]
    frame = FRAME.assign(action=np.where(D.e > 20, np.take(labels, D.a), labels[0]))  # plain ASCII comes first
    log = read_log(saved(frame, tmp_path / name, **options))
    assert transitions(log) == expected(D.assign(a=frame.action))


@pytest.mark.parametrize("rows", [0, 30_000])
@pytest.mark.parametrize("odd", ["1,2\r\n", "1,2\r", "  \n1,2\n", "\t\r\n1,2\n"])
def test_mixed_line_ends_and_lines_of_spaces(tmp_path, rows, odd):
    (tmp_path / "log.csv").write_bytes(("a,r\n" + "1,2\n" * rows + odd + "1,2\n").encode())
    assert read_log(tmp_path / "log.csv", one_step=True).n_rows == rows + 2
    assert read_columns(tmp_path / "log.csv")["r"].tolist() == [2] * (rows + 2)


def test_a_workbook(tmp_path):
    days = pd.Timestamp("2024-01-20") + pd.to_timedelta(D.t * 36, "h")
    frame = FRAME.assign(timestamp=days, action=np.take(["007", "7"], D.a)).sample(frac=1, random_state=0)
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"Notes": ["May"]}).to_excel(book, sheet_name="About", index=False)
        frame.to_excel(book, sheet_name="Visits", index=False, startrow=2)
        book.sheets["Visits"]["A1"] = "Visits in May"
    log = read_log(tmp_path / "log.xlsx")
    assert transitions(log) == expected(D.assign(a=frame.action))
    assert "'Visits', was read" in log.warnings[0]


def test_merged_cells_count_in_each_row(tmp_path):
    FRAME.set_index(["episode", D.t]).to_excel(tmp_path / "log.xlsx", merge_cells=True)
    assert transitions(read_log(tmp_path / "log.xlsx")) == expected(D)


def test_arrays_in_a_file_are_never_unpickled(tmp_path):
    np.savez_compressed(tmp_path / "log.npz", **FRAME, seed=3)
    assert transitions(read_log(tmp_path / "log.npz")) == transitions(read_log(FRAME.to_records())) == expected(D)
    np.savez(tmp_path / "log.npz", **FRAME, infos=np.array([{}] * len(D)))
    with pytest.raises(InputError, match="pickled"):
        read_log(tmp_path / "log.npz")


def test_limits(tmp_path, monkeypatch):
    (tmp_path / "log.csv.bz2").write_bytes(bz2.compress(b"a,r\n" + b"0,1\n" * 100_000))
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr("shutil.disk_usage", lambda path: usage._replace(free=100_000))
    with pytest.raises(InputError, match="half of the free space"):
        read_log(tmp_path / "log.csv.bz2", one_step=True)
    FRAME.to_excel(tmp_path / "log.xlsx")
    monkeypatch.setattr("untriad.logs.sources.unpacking.MAX_WORKBOOK_BYTES", 10_000)
    with pytest.raises(InputError, match="unpacks to over 10,000 bytes"):
        read_log(tmp_path / "log.xlsx")


@pytest.mark.parametrize("name", ["log.xlsx", "log.csv.bz2", "log.csv.xz"])
def test_damage_gives_the_log_or_a_message(tmp_path, name):
    (FRAME.to_excel if name.endswith("xlsx") else FRAME.to_csv)(tmp_path / name)
    for data in damaged_bytes((tmp_path / name).read_bytes(), 6):
        (tmp_path / name).write_bytes(data)
        if log := attempt(data, read_log, tmp_path / name):
            assert transitions(log) == expected(D)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_only_folders_within_the_log_are_partitions(tmp_path, suffix):
    root = tmp_path / "reward=9" / "action=9"
    for episode, steps in FRAME.groupby("episode"):
        (root / f"episode={episode}").mkdir(parents=True)
        getattr(steps.drop(columns="episode"), f"to_{suffix}")(root / f"episode={episode}" / f"a=1.{suffix}")
    assert transitions(read_log(root)) == expected(D)
    assert transitions(read_log(root / "episode=0" / f"a=1.{suffix}")) == expected(D[D.e == 0])


ODD = {
    "complex": np.ones(len(D), complex),
    "period": pd.period_range("2024", periods=len(D), freq="M"),
    "bins": pd.cut(D.s, 3),
    "sparse": pd.arrays.SparseArray(D.a),
    "long": np.ones(len(D), np.longdouble),
    "swapped": np.ones(len(D), ">f8"),
    "zoned": pd.date_range("2024", periods=len(D), tz="Europe/Paris"),
    "image": [np.ones((2, 2), complex)] * len(D),
    "thing": [object()] * len(D),
    7: 0,
}


def test_an_odd_column_matters_only_if_it_is_used():
    frame = pd.concat([FRAME, pd.DataFrame(ODD)], axis=1)
    assert transitions(read_log(frame)) == transitions(read_log(dict(FRAME) | ODD)) == expected(D)
    assert len(read_log(frame, state="bins", next_state="none").schema.columns[0].labels) == 3
    with pytest.raises(InputError, match="'complex' holds values that are neither"):
        read_log(frame, reward="complex")
    with pytest.raises(InputError, match="'terminated' has 3 rows"):
        read_log(dict(FRAME) | {"terminated": [0, 0, 1]})
    odd = pl.Series(ODD["thing"], dtype=pl.Object)
    assert transitions(read_log(pl.from_pandas(FRAME).with_columns(x=odd, y=pl.lit(1, pl.Int128)))) == expected(D)


def test_an_index_that_repeats_a_column():
    assert transitions(read_log(FRAME.set_index("episode", drop=False))) == expected(D)
    assert transitions(read_log(FRAME.set_index([FRAME.episode, D.t])[::-1])) == expected(D)
