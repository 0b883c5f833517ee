import json

import pytest

import untriad as ut


@pytest.fixture
def one_state(tmp_path):
    """A reward of 1 for ever at discount 1/2, worth 2. The file's name looks like markup."""
    path = tmp_path / "[bold]one.json"
    path.write_text(json.dumps({"transitions": [[[1]]], "rewards": [[1]], "discount": 0.5, "policy": [[1]]}))
    return path


def test_json_holds_the_runs_of_the_library(cli):
    printed = cli("simulate baird-prediction -a td --steps 2e3 --seeds 2 --seed 5 --step-size 0.01 --json").json()
    runs = ut.simulate("baird-prediction", ut.TD(step_size=0.01), steps=2000, seeds=[5, 6])
    for row, run in zip(printed["runs"], runs, strict=True):
        assert row["weights"] == run.weights.tolist()
        for key in ("seed", "reward_rate", "value", "error", "ridge", "status"):
            assert row[key] == getattr(run, key)


def test_summary_of_a_problem_file(cli, one_state):
    outcome = cli("simulate -a td --steps 2000 --step-size 0.5 --no-target --seeds 12", one_state)
    lines = outcome.out.splitlines()
    assert (outcome.code, outcome.err) == (0, "")
    assert lines[0] == f"td on {one_state}, 2,000 steps"
    assert sum(line.split()[1:3] == ["converged", "2"] for line in lines) == 10
    assert "2 more" in outcome.out
    assert "True value: 2" in lines
    assert "step size 0.5" in lines[-1]


def test_a_blow_up_is_said_first_and_keeps_json_strict(cli):
    line = "simulate baird-prediction -a td --step-size 1000 --no-target --seeds 2"
    outcome = cli(line)
    assert outcome.code == 0
    assert outcome.out.startswith("2 of 2 runs diverged")
    assert [run["status"] for run in cli(line, "--json").json()["runs"]] == ["diverged"] * 2


def test_plot_is_saved(cli, one_state, tmp_path):
    assert cli("simulate -a td --steps 1000", one_state, "--plot", tmp_path / "curve.png").code == 0
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_file_is_named_as_text(cli, tmp_path):
    outcome = cli("simulate -a td", tmp_path / "[red]gone\x1b[2J.json")
    assert (outcome.code, outcome.out) == (2, "")
    assert r"[red]gone\x1b[2J.json" in outcome.err
