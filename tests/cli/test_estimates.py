import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import untriad as ut

BLOW_UP = "--solver stream --step-size 10 --no-target --ridge 0"
OLD_MODEL = Path(__file__).parents[1] / "data" / "format-1" / "tabular.npz"


@pytest.fixture(autouse=True)
def _visits(tmp_path, monkeypatch):
    """Two steps an episode: "go" pays 1, and "[b]$x^$" nothing. The second state only ever sees "go"."""
    monkeypatch.chdir(tmp_path)
    rows = ["episode,state,action,reward,done,plan"]
    for episode, first in enumerate(np.random.default_rng(0).permutation(["go", "[b]$x^$"] * 100)):
        rows += [f"{episode},a,{first},{int(first == 'go')},0,go", f"{episode},b,go,1,1,go"]
    (tmp_path / "log.csv").write_text("\n".join(rows))
    (tmp_path / "plan.csv").write_text("state,action\na,go\nb,go\n")
    shutil.copy(OLD_MODEL, tmp_path / "old.npz")


@pytest.mark.parametrize(
    ("policy", "value"), [("--policy plan.csv", 1.5), ("--policy-column plan", 1.5), ("--policy logged", 1.0)]
)
def test_evaluate(cli, policy, value):
    result = cli(f"evaluate log.csv {policy} --discount 0.5 --json").json()
    assert (result["value"], result["logged_value"]) == pytest.approx((value, 1.0), abs=0.01)
    assert result["interval"][0] <= result["value"] <= result["interval"][1]
    assert (result["uncovered"], result["ridge"], result["status"]) == (0, 0, "converged")


def test_poor_coverage_comes_first_and_labels_stay_text(cli, tmp_path):
    outcome = cli("evaluate log.csv --policy uniform --discount 1 --plot value.svg")
    assert outcome.code == 0
    assert "does not cover" in outcome.out.splitlines()[0]
    assert outcome.out.strip() == str(ut.evaluate("log.csv", "uniform", discount=1))
    assert "[b]$x^$" in (tmp_path / "value.svg").read_text()


def test_a_learned_model_can_be_evaluated(cli):
    assert cli("learn log.csv --discount 1 --out policy.npz --json").json()["value"] == pytest.approx(2, abs=0.02)
    assert ut.load_model("policy.npz").predict("a") == "go"
    result = cli("evaluate log.csv --policy policy.npz --average-reward --json").json()
    assert result["value"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("command", ["evaluate log.csv --policy uniform", "learn log.csv --out old.npz"])
def test_a_diverged_run_exits_1_and_saves_nothing(cli, tmp_path, command):
    outcome = cli(f"{command} --discount 0.9 {BLOW_UP} --json --plot value.png")
    result = json.loads(outcome.out)
    assert (outcome.code, result["status"], result["value"]) == (1, "diverged", None)
    assert (tmp_path / "old.npz").read_bytes() == OLD_MODEL.read_bytes()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evaluate log.csv --discount 1", "--policy"),
        ("evaluate log.csv --policy uniform --policy-column plan --discount 1", "either"),
        ("learn log.csv --out old.npz", "--discount"),
        ("learn log.csv --out old.npz --discount 1 --reward plan", "'plan'"),
        ("learn log.csv --out old.npz --discount 1 --plot value.bmp", "value.bmp"),
        ("learn log.csv --out old.npz --discount 1 --plot log.csv/value.png", "Cannot write"),
        ("learn log.csv --out log.csv --discount 1", "also the log"),
        ("learn log.csv --out plan.csv --discount 1", "not a model"),
        ("learn . --out log.csv --discount 1", "not a model"),
        ("train boyan --steps 10 --out plan.csv", "not a model"),
        ("train boyan --steps 10 --no-resume --checkpoint plan.csv", "not a model"),
        ("learn log.csv --out . --discount 1", "folder"),
    ],
)
def test_bad_input_exits_2_and_changes_no_file(cli, tmp_path, line, cause):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = cli(line)
    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_out_replaces_a_model_but_no_other_arrays(cli, tmp_path):
    np.savez(tmp_path / "arrays.npz", header=np.arange(3))
    assert "not a model" in cli("learn log.csv --discount 1 --out arrays.npz").err
    assert cli("learn log.csv --discount 1 --out old.npz").code == 0
    assert ut.load_model("old.npz").predict("a") == "go"
