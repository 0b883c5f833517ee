import csv
import gzip
import io
import json
from dataclasses import replace

import duckdb
import numpy as np
import pytest

from untriad import Model
from untriad.features import Column, Schema, fit_features


@pytest.fixture
def predict(cli, tmp_path):
    def run(model, text, *options, name="states.csv"):
        model.save(tmp_path / "m.npz")
        (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return cli("predict", tmp_path / "m.npz", tmp_path / name, *options)

    return run


def table(name, labels, actions):
    return Model(fit_features("tabular", Schema((Column(name, labels),)), [[0], [1]]), actions, [[1, -1], [2, 4]])


def line():
    """The actions are worth obs_0 and obs_1."""
    features = fit_features("linear", Schema((Column("obs_0"), Column("obs_1"))), [[-1, -1], [1, 1]])
    return Model(features, (0, 2), [[0, 0], [1, 0], [0, 1]])


def test_labels_come_back_and_unseen_states_are_counted(predict):
    outcome = predict(table("state", ("007", "x"), ("left", "right")), "note,State\na,007\nb,12\n")
    assert (outcome.code, outcome.out) == (0, "state,action,value,note\n007,left,1.0,a\n12,left,1.5,b\n")
    assert "1 of 2 rows" in outcome.err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.csv", "obs_1,obs_0\n0.25,0.5\n1.5,-1\n"),
        ("s.csv.gz", "\ufeffobs_0;obs_1\r\n0,5;0,25\r\n-1;1,5\r\n"),
        ("s.csv", 'obs\n"[0.5, 0.25]"\n"[-1, 1.5]"\n'),
        ("s.jsonl", '{"obs": [0.5, 0.25]}\n{"obs": [-1, 1.5]}\n'),
    ],
)
def test_forms_of_a_table(predict, name, text):
    assert predict(line(), text, "--json", name=name).json() == {
        "states": {"obs_0": [0.5, -1], "obs_1": [0.25, 1.5]},
        "action": [0, 2],
        "value": [0.5, 1.5],
        "unseen": 0,
        "outside": 0,
        "others": {},
    }


def test_amounts_gaps_and_unused_columns(predict):
    outcome = predict(line(), "obs_0;obs_1;fee;tags\n0,5 €;25%;1.234;[1]\nn/a;50%;2.345;[1, 2]\n", "--no-others")
    assert outcome.out == "obs_0,obs_1,action,value\n0.5,0.25,0,0.5\n,0.5,2,0.5\n"
    assert "1 of 2 rows" in outcome.err
    assert "--decimal" in predict(line(), "obs_0;obs_1\n1.234;1\n").err
    assert predict(line(), "obs_0;obs_1\n1.234;1\n", "--decimal", ",").out.endswith("\n1234,1,0,3.0\n")


def test_a_mask(predict):
    text = 'obs_0,obs_1,can\n1,0,"[false,true]"\n1,0,"[false,false]"\n'
    assert predict(line(), text, "--mask", "can").out == "obs_0,obs_1,action,value\n1,0,2,0.0\n1,0,,0.0\n"
    assert "'may' must give true or false" in predict(line(), text, "--mask", "may").err


def test_formulas_stay_text(predict):
    outcome = predict(table("=name", ("=1+1", "-5"), ("@sum(1,2)", "-2+3")), "=name\n=1+1\n-5\n")
    assert list(csv.reader(outcome.out.splitlines())) == [
        ["'=name", "action", "value"],
        ["'=1+1", "'@sum(1,2)", "1.0"],
        ["-5", "'-2+3", "4.0"],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [("obs_0\n1\n", "no column 'obs_1'"), ("obs_0,obs_1\n1,2\n3,x\n", "row 2 holds 'x'"), ("", "empty")],
)
def test_bad_states(predict, text, message):
    outcome = predict(line(), text)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
    assert "states.csv" in outcome.err


def test_other_columns_come_back_as_they_went_in(predict):
    cells = ["007", "1.50", "1e5", " padded ", "NA", "", 'say "hi", twice', "two\nlines", "+44 20", "é", "9" * 25]
    text = io.StringIO()
    header = ["id", "obs_0", "action", "obs_1", "tags", "obs_0_2"]
    csv.writer(text).writerows([header, *([cell, 1, "was", 0, "[1,  2]", "x"] for cell in cells)])
    names, *rows = csv.reader(io.StringIO(predict(line(), text.getvalue()).out))
    assert names == ["obs_0", "obs_1", "action", "value", "id", "input.action", "tags", "obs_0_2"]
    assert rows == [["1", "0", "0", "1.0", cell, "was", "[1,  2]", "x"] for cell in cells]
    assert predict(line(), text.getvalue(), "--json").json()["others"]["id"] == [cell or None for cell in cells]


def test_a_formula_in_another_column_stays_text(predict):
    rows = csv.reader(io.StringIO(predict(line(), "obs_0,obs_1,note\n1,0,=HYPERLINK(A1)\n1,0,-1e-05\n").out))
    assert [row[-1] for row in rows] == ["note", "'=HYPERLINK(A1)", "-1e-05"]


def test_other_columns_of_a_typed_file(cli, tmp_path):
    line().save(model := tmp_path / "m.npz")
    row = "9007199254740993 AS id, 1 AS obs_0, 0 AS obs_1, DATE '2024-02-01' AS seen, 1.50 AS fee, ['a', 'b'] AS tags"
    with duckdb.connect() as connection:
        connection.sql(f"SELECT {row}").write_parquet(str(states := tmp_path / "states.parquet"))
    _, row = csv.reader(cli("predict", model, states).out.splitlines())
    assert row[4:] == ["9007199254740993", "2024-02-01", "1.50", '["a","b"]']


def test_blocks_give_what_the_whole_table_gives(predict, monkeypatch):
    states = np.random.default_rng(0).normal(size=(50, 2)).round(3)
    text = "id,obs_0,obs_1\n" + "".join(f"c{i},{x},{y}\n" for i, (x, y) in enumerate(states))
    model = replace(line(), ranges=np.array([[-1, -1], [1, 1.0]]))
    whole = predict(model, text), predict(model, text, "--json")
    monkeypatch.setattr("untriad.logs.columns._CELLS", 28)
    monkeypatch.setattr("untriad.cli.predict._IN_MEMORY", 100)
    assert (predict(model, text), predict(model, text, "--json")) == whole
    beyond = (np.abs(states) > 1).any(axis=1)
    assert model.outside(states).tolist() == beyond.tolist()
    assert json.loads(whole[1].out)["outside"] == beyond.sum()
    assert f"{beyond.sum()} of 50 rows lie outside" in whole[0].err
    late = predict(model, text + "c50,1,x\n")
    assert (late.code, late.out) == (2, "")
    assert "row 51 holds 'x'" in late.err
