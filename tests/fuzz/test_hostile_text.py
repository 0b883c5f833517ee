"""Names and labels come back as they went in, and nothing on the way acts on them."""

import csv
import io
import json
from xml.etree import ElementTree

import duckdb
import pytest
from damage import HOSTILE

import untriad as ut
from untriad.cli import main

NAME = " ".join(HOSTILE)


def run(capsys, *words, code=0):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, words)))
    out, err = capsys.readouterr()
    assert stop.value.code == code, err
    return out + err


def words_of(figure):
    """The text in a figure. A broken formula fails to draw, and a control character is not valid XML."""
    from matplotlib import rc_context

    image = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(image, format="svg")
    return "".join(ElementTree.fromstring(image.getvalue()).itertext())


def write(path, rows):
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, lineterminator="\n").writerows(rows)
    return path


@pytest.fixture
def log_file(tmp_path):
    """One step, in which the best action is the one named like the state."""
    rows = [[state, action, int(state == action)] for state in HOSTILE for action in HOSTILE] * 10
    return write(tmp_path / "it's [a] $log^{$ *.csv", [["state", "action", "reward"], *rows])


def test_column_names_stay_text_in_sql(tmp_path):
    rows = [[*range(row, row + len(HOSTILE)), row % 2, row] for row in range(4)]
    path = write(tmp_path / "log.csv", [[*HOSTILE, "action", "reward"], *rows])
    log = ut.read_log(path, state=list(HOSTILE), one_step=True)
    assert tuple(log.schema.names) == HOSTILE
    decoded = log.schema.decode(next(log.chunks()).states)
    assert [column.tolist() for column in decoded.values()] == [list(range(j, j + 4)) for j in range(len(HOSTILE))]


def test_labels_stay_text_from_the_log_to_the_predictions(log_file, tmp_path, capsys):
    model = tmp_path / "model.npz"
    screen = run(capsys, "learn", log_file, "--one-step", "--discount", 0.9, "--out", model)
    assert not {"\x1b", "\x07", "\u202e"} & set(screen)
    assert ut.load_model(model).predict(list(HOSTILE)).tolist() == list(HOSTILE)
    states = write(tmp_path / "states.csv", [["state"], *([each] for each in HOSTILE)])
    _, *rows = csv.reader(io.StringIO(run(capsys, "predict", model, states)))
    harmless = [f"'{each}" if each[0] in "=@" else each for each in HOSTILE]
    assert [row[:2] for row in rows] == [[each, each] for each in harmless]


def test_labels_stay_text_in_an_estimate_and_its_figure(log_file, tmp_path, capsys):
    policy = write(tmp_path / "policy.csv", [["state", "action"], *([each, each] for each in HOSTILE)])
    estimate = ut.evaluate(ut.read_log(log_file, one_step=True), policy, discount=0.9)
    assert estimate.value == pytest.approx(1, abs=0.05)
    assert HOSTILE[2] in words_of(estimate.plot())
    write(policy, [["state", "action"], [HOSTILE[4], HOSTILE[3] + HOSTILE[4]]])
    screen = run(capsys, "evaluate", log_file, "--one-step", "--discount", 0.9, "--policy", policy, code=2)
    assert HOSTILE[3] in screen
    assert "\x1b" not in screen


@pytest.fixture
def problem_file(tmp_path):
    content = {"transitions": [[[1.0]]], "rewards": [[1.0]], "policy": [[1.0]], "discount": 0.5}
    (tmp_path / "p.json").write_text(json.dumps(content | {"name": NAME}))
    return tmp_path / "p.json"


def test_a_problems_name_stays_text_on_screens_and_in_figures(problem_file, capsys):
    for command in (["simulate", "--steps", 100], ["analyze"]):
        screen = run(capsys, *command, problem_file, "--algorithm", "td")
        assert not {"\x1b", "\x07", "\u202e"} & set(screen)
    for result in (ut.simulate(problem_file, "td", steps=100), ut.analyze(problem_file, "td")):
        assert HOSTILE[2] in words_of(result.plot())


def test_a_problems_name_stays_text_in_a_sweep(problem_file, tmp_path):
    spec = {"problem": problem_file, "algorithm": "td", "steps": 100, "record_every": 50, "step_size": [0.1, 0.2]}
    result = ut.sweep(spec, out=tmp_path / "it's; --")
    with duckdb.connect() as connection:
        assert connection.execute("SELECT DISTINCT problem FROM read_parquet(?)", [str(result.path)]).fetchall() == [
            (NAME,)
        ]
    for plot in (result.plot_curves, result.plot_sensitivity, result.plot_divergence):
        assert HOSTILE[2] in words_of(plot())
