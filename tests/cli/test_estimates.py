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


def test_several_policies_are_compared(cli, tmp_path):
    shutil.copy("plan.csv", "a=b.csv")
    line = "evaluate log.csv --policy any=uniform --policy go --policy a=b.csv --policy-column plan --discount 0.5"
    result = cli(f"{line} --json --report page.html --plot values.svg").json()
    assert list(result["estimates"]) == ["plan", "any", "go", "a=b.csv", "logged"]
    differences = {(each["first"], each["second"]): each["value"] for each in result["differences"]}
    assert (differences["go", "logged"], differences["go", "a=b.csv"]) == pytest.approx((0.5, 0), abs=0.01)
    assert (result["report"], result["cautions"][0][:7]) == ("page.html", '"any": ')
    assert result["verdict"] in (tmp_path / "page.html").read_text("utf-8")
    assert "a=b.csv" in (tmp_path / "values.svg").read_text()
    policies = {"plan": None, "any": "uniform", "go": "go", "a=b.csv": "a=b.csv"}
    assert cli(line).out.strip() == str(
        ut.compare(ut.read_log("log.csv", policy_column="plan"), policies, discount=0.5)
    )


def test_one_policy_gets_a_paired_verdict_and_keeps_its_keys(cli, tmp_path):
    result = cli("evaluate log.csv --policy mine=go --discount 0.5 --json --report page.html").json()
    assert result == ut.evaluate("log.csv", "go", discount=0.5).to_dict() | {"policy": "mine", "report": "page.html"}
    verdict = ut.compare("log.csv", {"mine": "go"}, discount=0.5).to_dict()["verdict"]
    assert "more than the logged policy" in verdict
    assert verdict in (tmp_path / "page.html").read_text("utf-8")


def test_a_horizon_and_segments(cli):
    result = cli("evaluate log.csv --policy go --horizon 1 --by state --json").json()
    [segment] = result["segments"]
    assert (result["horizon"], result["by"], segment["label"]) == (1, "state", "a")
    assert (result["value"], segment["lift"]["value"]) == pytest.approx((1, 0.5), abs=0.02)
    assert "(reward of the first step)" in cli("learn log.csv --horizon 1 --out policy.npz").out


def test_rules_are_printed_and_reported(cli, tmp_path):
    line = "learn log.csv --discount 1 --rules 2 --out rules.npz --report page.html"
    result = cli(f"{line} --json").json()
    assert result["rules"] == [{"condition": "always", "action": "go", "share": 1}]
    assert (result["value"], result["unrestricted"]["value"]) == pytest.approx((2, 2), abs=0.02)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert all(each in page for each in ("<h1>The policy of 1 rule earns 0.", "unrestricted", "[b]$x^$ → go"))
    assert {"  always: go (100.0%)", "Wrote rules.npz", "Wrote page.html"} <= {*cli(line).out.splitlines()}


def test_a_learned_model_can_be_evaluated(cli):
    assert cli("learn log.csv --discount 1 --out policy.npz --json").json()["value"] == pytest.approx(2, abs=0.02)
    assert ut.load_model("policy.npz").predict("a") == "go"
    result = cli("evaluate log.csv --policy policy.npz --average-reward --json").json()
    assert result["value"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("command", ["evaluate log.csv --policy uniform", "learn log.csv --out old.npz"])
def test_a_diverged_run_exits_1_and_saves_nothing(cli, tmp_path, command):
    outcome = cli(f"{command} --discount 0.9 {BLOW_UP} --json --plot value.png --report page.html")
    result = json.loads(outcome.out)
    assert (outcome.code, result["status"], result["value"]) == (1, "diverged", None)
    assert "no verdict" in (tmp_path / "page.html").read_text("utf-8")
    assert (tmp_path / "old.npz").read_bytes() == OLD_MODEL.read_bytes()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evaluate log.csv --discount 1", "--policy"),
        ("evaluate log.csv --policy-column plan --policy-column action --discount 1", "once"),
        ("evaluate log.csv --policy a=go --policy a=uniform --discount 1", "called 'a'"),
        ("evaluate log.csv --policy logged=go --discount 1", "'logged' stands for"),
        ("evaluate log.csv --policy go --policy gone --discount 1", "'gone'"),
        ("evaluate log.csv --policy go --discount 1 --by colour", "'colour'"),
        ("evaluate absent.csv --policy go --average-reward --horizon 3", "--horizon"),
        ("evaluate absent.csv --policy go --discount 1 --report log.csv", "end in .html"),
        ("evaluate absent.csv --policy go --discount 1 --report log.csv/page.html", "Cannot write"),
        ("learn absent.csv --discount 1 --out page.html --report page.html", "also the report"),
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
