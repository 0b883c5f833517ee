"""Labels stay labels, and numbers stay numbers."""

import numpy as np
import pandas as pd
import pytest
from known_logs import saved, transitions, whole

from untriad import InputError, evaluate, learn, load_model, read_log
from untriad.features import Column, Schema


@pytest.fixture
def read(tmp_path):
    def read(sep=",", options=None, **columns):
        frame = pd.DataFrame({"state": "x", "action": 0, "reward": 1} | columns)
        return read_log(saved(frame, tmp_path / "log.csv", sep=sep), one_step=True, **options or {})

    return read


@pytest.mark.parametrize(
    "labels",
    [
        ["1_12", "11_2"],
        ["007", "7"],
        ["02134", "10001"],
        ["1.1", "1.10"],
        ["001.5", "250.5"],
        ["1e2", "100"],
        ["0x10", "16"],
        ["(1,2)", "(2,1)"],
        ["1.2.3", "1.2.30"],
        ["[20-29]", "[30-39]"],
        ["(0, 10]", "(10, 20]"],
    ],
)
@pytest.mark.parametrize("late", [1, 3000])
def test_labels_come_back_as_they_went_in(read, labels, late):
    cells = [labels[1]] * late + [labels[0]]
    log = read(state=cells, action=cells)
    assert log.schema.columns[0].labels == log.actions == tuple(sorted(labels))


def test_codes_in_a_state_of_several_columns_and_in_episodes(read):
    log = read(state=["02134", "2134"], age=[30, 40], options={"state": "state,age"})
    assert log.schema.columns == (Column("state", ("02134", "2134")), Column("age"))
    episodes = ["1_12", "11_2", "007", "7"]
    assert read_log(state=[0] * 4, action=[0] * 4, reward=[0] * 4, episode=episodes).n_episodes == 4


def test_actions_that_look_like_amounts_or_gaps(read):
    assert read(action=["10%", "20%"]).actions == ("10%", "20%")
    assert read(action=["none", "5", "10"]).actions == ("10", "5", "none")
    assert read(action=["2", "2.0", "3"]).actions == (2, 3)
    assert read(action=["0,5", "1"], sep=";").actions == (0.5, 1)


@pytest.mark.parametrize("labels", [("missing", "none"), ("1", "2", "none", "unknown")])
def test_words_for_a_gap_that_are_labels(read, labels):
    assert read(state=labels).schema.columns[0].labels == labels


def test_typed_sources_keep_their_text(tmp_path):
    frame = pd.DataFrame({"state": ["01-02-03", "02-01-03"], "action": ["10", "2"], "reward": [1, "$2"]})
    frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    for source in (frame, tmp_path / "log.jsonl"):
        log = read_log(source, one_step=True)
        assert transitions(log) == [("01-02-03", "10", 1, None, 0), ("02-01-03", "2", 2, None, 1)]
        assert log.actions == ("2", "10")
    assert read_log(action=np.array([10, 2], object), reward=[0, 0], one_step=True).actions == (2, 10)


def test_a_learned_policy_keeps_its_labels(read):
    best = {"1_12": "0_1", "11_2": "1_0", "007": "0_1", "7": "1_0", "02134": "0_1"}
    rows = [(state, action, int(best[state] == action)) for state in best for action in ("0_1", "1_0")] * 50
    log = read(**dict(zip(("state", "action", "reward"), zip(*rows, strict=True), strict=True)))
    assert learn(log, discount=1).predict(list(best)).tolist() == list(best.values())


WRITTEN = [
    (["$1,200.50", "-$3.25", "$-4", "($1,000.00)", "$ 12"], [1200.5, -3.25, -4, -1000, 12]),
    (["1.200,50 €", "-3,25 €", "7 €"], [1200.5, -3.25, 7]),
    (["EUR 1 200,5", "EUR 1\u202f000\u202f000"], [1200.5, 1e6]),
    (["CHF 1'200.50", "CHF 3"], [1200.5, 3]),
    (["12.5%", "-3 %", "0"], [0.125, -0.03, 0]),
    (["₹1,23,456.5", "₹7"], [123456.5, 7]),
    (["(2)", "3.5-", "−4", "1e-3"], [-2, -3.5, -4, 0.001]),
    (["1,234,567", "1,234"], [1234567, 1234]),
    (["1.234.567", "1.234"], [1234567, 1234]),
    (["$1,234", "$2,345"], [1234, 2345]),
    (["512", "1,230", "2,345"], [512, 1230, 2345]),
    (["1,5E+03", "2,25"], [1500, 2.25]),
    (["0.125", "1.234"], [0.125, 1.234]),
]


@pytest.mark.parametrize(("texts", "numbers"), WRITTEN)
@pytest.mark.parametrize("sep", ",;")
def test_amounts_in_states_and_rewards(read, texts, numbers, sep):
    rows = whole(read(state=texts, other=0.5, reward=texts, sep=sep, options={"state": "state,other"}))
    np.testing.assert_allclose([rows.states[:, 0], rows.rewards], [numbers] * 2)


@pytest.mark.parametrize(("texts", "numbers"), WRITTEN)
def test_amounts_in_states_to_predict_for(texts, numbers):
    np.testing.assert_allclose(Schema((Column("x"),)).encode(texts)[:, 0], numbers)


@pytest.mark.parametrize("sep", ",;\t")
@pytest.mark.parametrize("step", [1, -1])
def test_points_that_part_thousands(read, sep, step):
    amounts = np.repeat(np.arange(100, 3000, 9), 12)[::step]
    log = read(reward=[f"{each:,}".replace(",", ".") for each in amounts], sep=sep)
    np.testing.assert_array_equal(whole(log).rewards, amounts)
    assert "'reward'" in log.warnings[0]


def test_three_decimals_or_thousands(read):
    def rewards(**given):
        return whole(read(**{"reward": ["1.234", "2.500"]} | given)).rewards.tolist()

    with pytest.raises(InputError, match=r"row 1, column 'reward'.*'1\.234'.*--decimal"):
        rewards(sep=";")
    assert rewards() == rewards(sep=";", options={"decimal": "."}) == rewards(sep=";", state="0.5") == [1.234, 2.5]
    assert rewards(sep=";", options={"decimal": ","}) == rewards(sep=";", state="0,5") == [1234, 2500]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["$1", "€2"], "different currencies"),
        (["12%", "0.5"], "row 2.*no percent sign"),
        (["1.5", "2,5"], "row 2.*different decimal marks"),
        (["1.5", "about 2", "3.5"], "row 2.*'about 2' is not a number"),
    ],
)
@pytest.mark.parametrize("role", ["state", "reward"])
def test_amounts_that_disagree(read, role, texts, message):
    with pytest.raises(InputError, match=message):
        read(**{role: texts})


@pytest.mark.parametrize("gap", ["", "NA", "?", "missing", "#DIV/0!", "-", "refused"])
def test_a_gap_in_a_number(read, gap):
    log = read(state=[*range(20, 40), gap], ward=["a"] * 20 + [""], options={"state": "state,ward"})
    assert log.schema.columns == (Column("state", gaps=True), Column("ward", ("a", None)))
    np.testing.assert_array_equal(whole(log).states[-2:], [[39, 0], [np.nan, 1]])
    assert [gap in warning for warning in log.warnings] == [True] * (gap == "refused")


@pytest.mark.parametrize(
    "columns", [{}, {"next_state": [None, 2, 3]}, {"episode": [0] * 3, "next_state": [None, 2, 3]}]
)
def test_a_state_that_is_all_gap_is_a_state(columns):
    log = read_log({"state": [1, None, 2], "action": [0] * 3, "reward": [4, 5, 6], "done": [0, 0, 1]} | columns)
    assert transitions(log) == [(1, 0, 4, None, 0), (None, 0, 5, 2, 0), (2, 0, 6, None, 0)]
    assert whole(log).terminated.tolist() == [False, False, True]


def loans():
    random = np.random.default_rng(0)
    income, action = random.uniform(500, 3000, 4000).round(2), random.integers(2, size=4000)
    reward = action * (income - 1750) / 1250 + random.normal(0, 0.1, 4000)
    columns = {"age": random.integers(20, 80, 4000), "income": income, "action": action, "reward": reward}
    return pd.DataFrame(columns | {"best": 1 * (income > 1750)})


@pytest.mark.parametrize(
    "change",
    [
        {"income": lambda frame: frame.income.map("${:,.2f}".format)},
        {"age": lambda frame: frame.age.where(frame.index % 8 > 0)},
    ],
)
def test_the_value_with_money_or_gaps_in_the_state(tmp_path, change):
    path = saved(loans().assign(**change), tmp_path / "log.csv")
    log = read_log(path, state="age,income", policy_column="best", one_step=True)
    assert evaluate(log, None, discount=1).value == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("features", ["tabular", "linear", "tiles", "fourier", "rbf"])
def test_a_gap_is_information(tmp_path, features):
    """Those who give no age are the only ones to gain."""
    random = np.random.default_rng(0)
    age, action = random.choice([20.5, 30.5, 40.5, np.nan], 2000), random.integers(2, size=2000)
    log = read_log(state=age, action=action, reward=action * (2 * np.isnan(age) - 1), one_step=True)
    learn(log, discount=1, features=features).save(tmp_path / "model.npz")
    model = load_model(tmp_path / "model.npz")
    assert model.predict([20.5, 30.5, 40.5, np.nan, None, "n/a"]).tolist() == [0, 0, 0, 1, 1, 1]
    table = pd.DataFrame({"state": [20.5, 30.5, 40.5, None], "action": [0, 0, 0, 1]})
    for policy in (model, table, lambda states: np.isnan(states[:, 0]).astype(int)):
        value = evaluate(log, policy, discount=1, features=features).value
        assert value == pytest.approx(np.isnan(age).mean(), abs=0.03)
    assert evaluate(log, "logged", discount=1, features=features).value == pytest.approx(-0.25, abs=0.06)


@pytest.mark.parametrize("features", ["linear", "tiles", "rbf"])
def test_features_by_name_take_whole_numbers_as_a_quantity(features):
    log = read_log(loans()[:2000].assign(state=lambda frame: (frame.income / 2.5).astype(int)), one_step=True)
    assert log.schema.columns[0].quantity
    stock = np.arange(200, 1200)
    assert (learn(log, discount=1, features=features).predict(stock) == (stock > 700)).mean() > 0.93
    for policy in (lambda ids: (ids > 700).astype(int), (np.arange(1200) > 700).astype(int)):
        assert evaluate(log, policy, discount=1, features=features).value == pytest.approx(0.25, abs=0.03)
