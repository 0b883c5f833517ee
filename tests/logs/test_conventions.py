"""One known log, written in random mixes of conventions, gives its transitions or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
from known_logs import corridor, expected, transitions

from untriad import InputError, read_log

D = corridor(40)
D = D.assign(r=1250.0 * D.r + 100 * D.s + 210 * D.a - 310)  # whole, of both signs, and on both sides of 1,000
LAST = D.ended | D.cut

NAMES = [
    ("state", "action", "reward", "next_state", "episode"),
    ("observations", "actions", "rewards", "next_observations", "episode_id"),
    ("obs", "actions", "rewards", "new_obs", "eps_id"),
    ("S", "A", "R", "SP", "Trajectory"),
]
FLAGS = [
    {"terminated": D.ended, "truncated": D.cut},
    {"terminateds": D.ended, "truncateds": D.t == 11},
    {"dones": LAST, "timeouts": D.cut},
    {"terminals": D.ended, "episode_terminals": LAST},
    {"absorbing": D.ended, "last": LAST},
    {"not_terminal": ~D.ended, "is_first": D.t == 0},
]
LABELS = [range(6), ["1_12", "11_2", "112", "1_1_2", "0", "00"], ["007", "7", "07", "02134", "2134", "0"], "àbçdéf"]
AMOUNTS = [
    "{:.0f}".format,
    "{:,.0f}".format,
    "${:,.2f}".format,
    lambda x: f"{x:,.0f}".replace(",", "."),
    lambda x: f"{x:,.2f} €".translate(str.maketrans(",.", ".,")),
    lambda x: f"{x:,.1f}".replace(",", " ").replace("-", "−"),
    lambda x: f"({-x:,.2f})" if x < 0 else f"{x:,.2f}",
    lambda x: f"{100 * x:.0f}%",
]
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y"]


def write(frame, path, random):
    def pick(*options):
        return options[random.integers(len(options))]

    kind = pick("csv", "csv", "csv", "parquet", "jsonl", "xlsx", "npz", "frame")
    path = path / pick("plain", "reward=1") / f"log.{kind}"
    path.parent.mkdir()
    if kind == "csv":
        lines = frame.to_csv(index=False, sep=pick(",", ";", "\t")).splitlines()
        lines.insert(random.integers(2, len(lines)), pick("", "  "))
        ends = pick(["\n"], ["\r\n"], ["\n", "\r\n"])
        text = "".join(line + pick(*ends) for line in lines)
        path.write_bytes(text.encode(pick("utf-8", "utf-16", "utf-8" if "−" in text else "cp1252")))
    elif kind == "npz":
        np.savez(path, **{name: np.array(column.tolist()) for name, column in frame.items()})
    elif kind == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif kind != "frame":
        (frame.to_parquet if kind == "parquet" else frame.to_excel)(path, index=False)
    return frame if kind == "frame" else path


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_conventions(tmp_path, seed):
    random = np.random.default_rng(seed)
    names, flags, states, actions, amount, date = (
        options[random.integers(len(options))] for options in (NAMES, FLAGS, LABELS, LABELS, AMOUNTS, DATES)
    )
    true = D.assign(s=np.take([*states], D.s), n=np.take([*states], D.n), a=np.take([*actions], D.a))
    frame = pd.DataFrame(dict(zip(names, (true.s, true.a, D.r.map(amount), true.n, D.e), strict=True)))
    frame = frame.assign(**{name: flag.astype(random.choice(["bool", "int"])) for name, flag in flags.items()})
    linked, grouped, reset = random.random(3) < (0.6, 0.7, 0.2)
    if reset:
        frame[names[3]] = true.n.where(~LAST, states[0])
    frame = frame.drop(columns=[names[3]] * (not linked) + [names[4]] * (not grouped))
    time = random.choice(["none", "duration", "step", "date"])
    if time == "duration":
        frame["time"] = random.uniform(2, 30, len(D)).round(2)
    elif time == "step":
        frame["step"] = D.t + random.integers(2)
    elif time == "date":
        frame["timestamp"] = (pd.Timestamp("2023-12-01") + pd.to_timedelta(D.index, "D")).strftime(date)
    if time == "date" or (time == "step" and grouped):
        frame = frame.sample(frac=1, random_state=seed)
    frame = frame[random.permutation(frame.columns).tolist()]
    try:
        found = transitions(read_log(write(frame, tmp_path, random)))
    except InputError as error:
        found = str(error)
    if isinstance(found, str):  # only 1.234 and 1,234 are ambiguous
        assert amount in (AMOUNTS[1], AMOUNTS[3]), found
        assert f"column {names[2]!r}" in found
        assert "--decimal" in found
    else:
        assert found == expected(true, linked and not reset)


@pytest.mark.parametrize("prefix", ["state_", "observation."])
def test_a_state_column_named_s_is_one_of_its_family(prefix):
    names = [prefix + letter for letter in "SIR"]
    columns = {before + name: np.arange(4.0) + len(before) for before in ("", "next_") for name in names}
    log = read_log(pd.DataFrame(columns | {"action": 0, "reward": 1.0, "truncated": True}))
    assert list(log.schema.names) == names
    assert next(log.chunks()).next_states[0].tolist() == [5, 5, 5]
