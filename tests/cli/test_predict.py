import csv
import gzip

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
    assert (outcome.code, outcome.out) == (0, "state,action,value\n007,left,1.0\n12,left,1.5\n")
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
    }


def test_amounts_gaps_and_unused_columns(predict):
    outcome = predict(line(), "obs_0;obs_1;fee;tags\n0,5 €;25%;1.234;[1]\nn/a;50%;2.345;[1, 2]\n")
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
