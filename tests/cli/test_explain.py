from pathlib import Path

import pytest

import untriad as ut

STORED = Path(__file__).parents[1] / "data"


@pytest.fixture
def learned(tmp_path):
    """Each ward wants the action of its own name. The log took the wrong one half of the time."""

    def save(rules):
        names = ["[red]it's", "\x1b[2J"]
        rows = [(ward, action, float(ward == action)) for ward in names for action in names] * 50
        columns = dict(zip(("state", "action", "reward"), zip(*rows, strict=True), strict=True))
        model = ut.learn(ut.read_log(columns, one_step=True), discount=1, rules=rules)
        model.save(tmp_path / "m.npz")
        return model, tmp_path / "m.npz"

    return save


def test_rules_on_the_screen_and_as_sql(cli, learned):
    model, path = learned(4)
    screen = cli("explain", path).out
    assert "\x1b" not in screen
    for words in ("1.  50%  if state is ", "2.  50%  otherwise: ", "[red]it's", "Without rules", "state  100%"):
        assert words in screen
    assert "another action in 50% of the logged decisions" in screen
    assert cli("explain --sql", path).out == model.to_sql() + "\n"
    assert cli("explain --sql --json", path).json() == {"sql": model.to_sql()}
    facts = cli("explain --json", path).json()
    assert facts["rules"] == [vars(rule) for rule in model.rules]
    assert (facts["importance"], facts["departures"]["share"]) == ({"state": 1}, 0.5)


def test_a_model_without_rules(cli, learned):
    path = learned(None)[1]
    assert "state  100%" in cli("explain", path).out
    refused = cli("explain --sql", path)
    assert (refused.code, refused.out) == (2, "")
    assert "--rules 8" in refused.err


@pytest.mark.parametrize(("name", "words"), [("tabular", "run untriad learn again"), ("checkpoint", "with no log")])
def test_what_a_file_does_not_know(cli, name, words):
    path = STORED / "format-1" / f"{name}.npz"
    assert words in cli("explain", path).out
    facts = cli("explain --json", path).json()
    assert facts["rules"] is facts["importance"] is facts["departures"] is None
