import math
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest

import untriad as ut
from untriad.features import Column, Schema
from untriad.model.conditions import Among, Between, holds, joined
from untriad.model.rules import Rule, Rules

SCHEMA = Schema(
    (
        Column('it\'s "x"', gaps=True),
        Column("select", ("it's", 'a "b"', "'); DROP TABLE t; --", "back\\slash", "é", None)),
        Column("plan; tier", ("free", "NULL", "007")),
        Column("floor", (1, 2, 5, None)),
        Column("member", (False, True)),
        Column("size"),
    )
)
TYPES = ("DOUBLE", "TEXT", "TEXT", "INTEGER", "BOOLEAN", "DOUBLE")
NUMBERS = [-1e300, -2.5, -1e-7, 0.0, 0.1, 0.1 + 0.2, 0.3, 0.7, 1 / 3, 3.0, 123456789.12345679, 1e22]


def random_test(rng):
    column = int(rng.integers(len(SCHEMA.columns)))
    negated, gap = (bool(each) for each in rng.integers(2, size=2))
    labels = SCHEMA.columns[column].labels
    if labels is None and rng.random() < 0.8:
        return Between(column, *sorted(rng.choice([-math.inf, math.inf] * 4 + NUMBERS, 2).tolist()), gap)
    values = np.array(NUMBERS if labels is None else range(len(labels)), float)
    return Among(column, tuple(values[rng.random(len(values)) < 0.5].tolist()), negated, gap)


def random_rows(rng, count):
    near = [math.nextafter(each, end) for each in NUMBERS if each for end in (-math.inf, math.inf)]
    extra = [None, "new", ""], [None, "it's", ""], [7], [None]
    pools = [[*column.labels, *more] for column, more in zip(SCHEMA.columns[1:5], extra, strict=True)]
    pools = [[*NUMBERS, *near, None, None], *pools, [*NUMBERS, None]]
    return [tuple(pool[rng.integers(len(pool))] for pool in pools) for _ in range(count)]


def in_databases(models, names, types, rows):
    """Each model's actions by its SQL, in DuckDB and then in SQLite."""
    quoted = ('"' + name.replace('"', '""') + '"' for name in names)
    columns = ", ".join(f"{name} {kind}" for name, kind in zip(quoted, types, strict=True))
    for connect in (duckdb.connect, sqlite3.connect):
        with closing(connect(":memory:")) as database:
            database.execute(f"CREATE TABLE t (place INTEGER, {columns})")
            database.executemany(f"INSERT INTO t VALUES (?{', ?' * len(names)})", [(i, *r) for i, r in enumerate(rows)])
            for model in models:
                found = database.execute(f"SELECT {model.to_sql()} FROM t ORDER BY place").fetchall()
                yield model, [action for (action,) in found]


def test_sql_gives_the_predicted_action_for_any_rules(tmp_path):
    rng, models = np.random.default_rng(0), []
    for case in range(150):
        actions = [("o'clock", '"b"', "%s ?"), (-1, 0, 7), (0.5, 1.0, 2e-9), (True, False)][case % 4]
        conditions = [tuple(random_test(rng) for _ in range(rng.integers(1, 4))) for _ in range(rng.integers(6))]
        rules = Rules.of(SCHEMA, [*conditions, ()], np.ones(len(conditions) + 1))
        ut.Model(rules, actions, rng.integers(3, size=(rules.size, len(actions)))).save(tmp_path / "m.npz")
        models.append(ut.load_model(tmp_path / "m.npz"))
        assert models[-1].features.conditions == rules.conditions
    rows = random_rows(rng, 300)
    for model, actions in in_databases(models, SCHEMA.names, TYPES, rows):
        assert actions == model.predict(rows).tolist(), model.to_sql()


@pytest.mark.parametrize("seed", range(3))
def test_sql_gives_the_predicted_action_for_learned_rules(seed):
    rng, names = np.random.default_rng(seed), ['the "dose"', "o'ward"]
    doses, wards = [None, -1.5, 0.1, 0.7, 3.0], [None, "it's", 'a "b"', "c"]
    best = rng.integers(2, size=(len(doses), len(wards)))
    i, j, taken = (rng.integers(size, size=2000) for size in (*best.shape, 2))
    frame = pd.DataFrame({names[0]: np.array(doses, float)[i], names[1]: np.array(wards)[j]})
    frame = frame.assign(action=np.array(["don't", "do"])[taken], reward=1.0 * (taken == best[i, j]))
    model = ut.learn(ut.read_log(frame, state=names, one_step=True), discount=1, rules=20, features="tabular")
    assert np.array_equal(model.predict(frame), np.array(["don't", "do"])[best[i, j]])
    rows = [(dose, ward) for dose in [*doses, -9.0, 0.5, 99.0] for ward in [*wards, "new", ""]]
    for _, actions in in_databases([model], names, ("DOUBLE", "TEXT"), rows):
        assert actions == model.predict(rows).tolist()


def test_merged_tests_hold_where_all_of_them_do():
    rng = np.random.default_rng(0)
    states = SCHEMA.encode(random_rows(rng, 300))
    for _ in range(300):
        tests, merged = [random_test(rng) for _ in range(4)], ()
        for test in tests:
            merged = joined(merged, test)
        assert np.array_equal(holds(merged, states), holds(tuple(tests), states))


def test_rules_in_words_and_with_a_mask():
    schema = Schema((Column("age", gaps=True), Column("ward", ("a", "b", None))))
    conditions = [
        (Between(0, 18.0, 65.5, False), Among(1, (0.0,), True, False)),
        (Between(0, -math.inf, 18.0, True), Among(1, (1.0, 2.0), False, False)),
        (),
    ]
    rules = Rules.of(schema, conditions, np.array([0.5, 0.3, 0.2]))
    model = ut.Model(rules, ("x", "y", "z"), [[3, 1, 2], [0, 5, 1], [0, 0, 1]])
    assert model.rules == (
        Rule("18 <= age < 65.5 and ward is not 'a'", "x", 0.5),
        Rule("(age < 18 or missing) and ward is one of {'b', missing}", "y", 0.3),
        Rule("otherwise", "z", 0.2),
    )
    states = [(18, "new"), (None, None), (65.5, "b")]
    assert model.predict(states).tolist() == ["x", "y", "z"]
    assert model.predict(states, [False, True, True]).tolist() == ["z", "y", "z"]
    assert model.outside(states).tolist() == [True, False, False]


def test_a_null_character_is_refused():
    model = ut.Model(Rules.of(SCHEMA, [()], np.ones(1)), ("a\0b",), [[0]])
    with pytest.raises(ut.InputError, match="null character"):
        model.to_sql()
