"""Every shape of one small log gives the same transitions, and every fault a message that names it."""

import gzip
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from known_logs import transitions

from untriad import InputError, read_log
from untriad.logs import read_columns

HEADER = "episode,step,state,action,reward,next_state,terminated"
LINES = ["0,0,1,0,0.5,2,0", "0,1,2,3,-1,7,1", "1,0,2,2,2,1,0", "1,1,1,0,0,2,0", "1,2,2,3,1.25,7,1"]
CLEAN = "\n".join([HEADER, *LINES, ""])
FRAME = pd.DataFrame([map(float, line.split(",")) for line in LINES], columns=HEADER.split(","))
# State, action, reward, next state (None: ended), episode.
EXPECTED = [(1, 0, 0.5, 2, 0), (2, 3, -1, None, 0), (2, 2, 2, 1, 1), (1, 0, 0, 2, 1), (2, 3, 1.25, None, 1)]


@pytest.fixture
def read(tmp_path):
    def read(text, name="log.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_log(tmp_path / name, **options)

    return read


TEXTS = {
    "clean": CLEAN,
    "short names": CLEAN.replace(HEADER, "Traj,T,S,A,R,SP,Done"),
    "observations": CLEAN.replace(HEADER, "episode_id,timestep,obs,action,reward,next_obs,terminal"),
    "shuffled": "\n".join([HEADER, *(LINES[i] for i in (4, 1, 3, 0, 2))]),
    "whole numbers as 2.0": FRAME.to_csv(index=False),
    "no next state": FRAME.drop(columns="next_state").to_csv(),
    "no episode": FRAME.drop(columns="episode").to_csv(),
    "only a flag": FRAME.drop(columns=["episode", "step", "next_state"]).to_csv(),
    "no flag": FRAME.drop(columns="terminated").to_csv(),
    "only next states": FRAME.drop(columns=["episode", "step", "terminated"]).to_csv(),
    "inverted": FRAME.assign(not_terminal=FRAME.terminated == 0).drop(columns="terminated").to_csv(),
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "padded title": "Visits in May" + 2 * ("," * CLEAN.partition("\n")[0].count(",") + "\n") + CLEAN,
    "title": "Visits in May\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n1,0,", "\n\n,,,,,,\n1,0,"),
    "byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "closing rows": "episode,step,state,action,reward,done\n0,,7,NA,NA,1\n0,0,1,0,.5,0\n0,1,2,3,-1,0\n"
    "1,0,2,2,2,0\n1,1,1,0,0,0\n1,2,2,3,1.25,1\n1,3,7,,,\n",
}


@pytest.mark.parametrize("shape", TEXTS)
def test_shapes(read, shape):
    log = read(TEXTS[shape])
    assert transitions(log) == EXPECTED
    assert log.actions == (0, 2, 3)
    assert (log.n_rows, log.n_episodes) == (5, 2)


def test_sources(read, tmp_path):
    arrays = {name: FRAME[name].to_numpy() for name in FRAME}
    (tmp_path / "spark").mkdir()
    (tmp_path / "spark" / "_SUCCESS").write_text("done")
    FRAME[:3].to_parquet(tmp_path / "spark" / "part-9.parquet")
    FRAME[3:].to_parquet(tmp_path / "spark" / "part-10.parquet")
    FRAME.astype({"episode": int}).to_parquet(tmp_path / "hive", partition_cols=["episode"])
    logs = [
        read(gzip.compress(CLEAN.encode()), "log.csv.gz"),
        read(FRAME.to_json(orient="records", lines=True), "log.jsonl"),
        *map(read_log, (FRAME, FRAME.set_index(["episode", "step"]), pl.DataFrame(arrays), pl.LazyFrame(arrays))),
        *map(read_log, (arrays, tmp_path / "spark", tmp_path / "hive")),
        read_log(**{name: values for name, values in arrays.items() if name != "step"}),
    ]
    assert [transitions(log) for log in logs] == [EXPECTED] * len(logs)
    assert read_log(logs[0]) is logs[0]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari(tmp_path, monkeypatch):
    import gymnasium
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = [([1, 2, 7], [0, 3], [0.5, -1]), ([2, 1, 2, 7], [2, 0, 3], [2, 0, 1.25])]
    buffers = [
        EpisodeBuffer(
            i, observations=s, actions=a, rewards=r, terminations=[x == 7 for x in s[1:]], truncations=[False] * len(a)
        )
        for i, (s, a, r) in enumerate(episodes)
    ]
    space = gymnasium.spaces.Discrete(8)
    data = minari.create_dataset_from_buffers("small-v0", buffers, observation_space=space, action_space=space)
    assert transitions(read_log(data)) == transitions(read_log(tmp_path / "small-v0")) == EXPECTED


def test_names_stay_text(read):
    read("state,action,reward\n9,9,9\n", "it's 1x.csv", one_step=True)
    odd = 'a "b"; drop table steps --'
    log = read(FRAME.rename(columns={"reward": odd}).to_csv(), "it's [1]*.csv", reward=odd)
    assert transitions(log) == EXPECTED


@pytest.mark.parametrize("cell", [list, json.dumps, lambda x: str(np.array(x)), lambda x: {"0": x[0], "1": x[1]}])
def test_a_state_in_one_cell(cell):
    states = [cell(x) for x in ([0.4, 0.2], [1.5, -3.0])]
    log = read_log(pd.DataFrame({"state": states, "action": ["None", "go"], "reward": [0, 1], "done": [0, 1]}))
    assert [column.name for column in log.schema.columns] == ["state_0", "state_1"]
    assert transitions(log) == [((0.4, 0.2), "None", 0, (1.5, -3), 0), ((1.5, -3), "go", 1, None, 0)]


@pytest.mark.parametrize("state", ["x_", "x_age,x_ward", ["x_age", "x_ward"]])
def test_numbers_mixed_with_categories(read, state):
    log = read("x_age,x_ward,a,r,next_x_ward,next_x_age\n30,NA,1,0,EU,31\n", state=state)
    assert transitions(log) == [((30, "NA"), 1, 0, (31, "EU"), 0)]


def test_whole_numbers_are_ids_unless_they_hardly_repeat():
    def column(states):
        return read_log(state=states, action=states * 0, reward=states * 0, one_step=True).schema.columns[0]

    assert column(np.array([2**60 + 1, 2**60, 5])).labels == (5, 2**60, 2**60 + 1)
    assert column(np.arange(3000)).labels is None


def test_a_late_fraction_is_not_rounded(read):
    log = read("action,reward\n" + "0,1\n" * 30_000 + "0,0.25\n", one_step=True)
    assert sum(chunk.rewards.sum() for chunk in log.chunks()) == 30_000.25


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "log.csv is empty"),
        (HEADER + "\n", "log.csv is empty"),
        (CLEAN.replace("-1,", ","), "log.csv, row 2, column 'reward': the reward is missing"),
        (CLEAN.replace("-1,", "high,"), "row 2, column 'reward': 'high' is not a number"),
        (CLEAN.replace("-1,", "inf,"), "row 2, column 'reward': the number is infinite"),
        (CLEAN.replace("-1,", '"1,5",'), "row 2, column 'reward'.*decimal point"),
        ("s;a;r\n1;1;1,234\n", "row 1, column 'r'.*decimals or thousands"),
        (CLEAN.replace("1,1,1,0,0,", "1,1,1,,,"), "row 4, column 'action'.*before the episode's end"),
        ("s,a,r\n,0,0\n,0,1\n", "row 1, column 's': the state is missing"),
        (CLEAN.replace("7,1", "7,2"), "row 2, column 'terminated'"),
        (CLEAN.replace("reward", "pay"), "no reward column. Name it with --reward"),
        (CLEAN.replace("step", "reward"), "Choose with --reward"),
        ("s,a,r\n.5,0,0\nhigh,0,0\n.7,0,0\n", "row 2, column 's': 'high' is not a number"),
        ('s,a,r\n"[1,2]",0,0\n"[1]",0,0\n"[1,3]",0,0\n', "row 2, column 's'.*2 entries"),
        ('s,a,r,mask\n0,0,0,"[1,1]"\n0,1,0,"[1,0]"\n', "row 2, column 'a'.*does not allow"),
        ("t,s,a,r\n0,0,0,0\n2,0,0,0\n1,0,0,0\n0,0,0,0\n", "--episode"),
        (b"\x89PNG\x00\xff\xfe" * 9, "log.csv"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_bad_requests(tmp_path):
    for source, options, message in [
        (tmp_path / "absent.csv", {}, "no such file"),
        (tmp_path, {}, "holds no"),
        (FRAME, {"reward": "rewrd"}, "Did you mean 'reward'"),
        (FRAME, {"time_limit": 2}, "episode of 3 steps"),
        ({"state": [1, 2], "action": [1]}, {}, "one length"),
        (3, {}, "must be a path"),
    ]:
        with pytest.raises(InputError, match=message):
            read_log(source, **options)


def test_damage_gives_a_log_or_a_message(read):
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(40):
        text = list(CLEAN)
        for place in random.integers(len(HEADER), len(text), 2):
            text[place] = random.choice(["", ",", "\n", '"', "x", "[", "nan", "1e999", " ", "9"])
        try:
            outcomes.add(all(np.isfinite(c.rewards + c.next_states[:, 0]).all() for c in read("".join(text)).chunks()))
        except InputError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_read_columns(tmp_path):
    (tmp_path / "t.csv").write_text("id;x;name;v\n2.0;0,5;a;[1 2]\n;;;\n3;;;[3 4]\n")
    columns = read_columns(tmp_path / "t.csv")
    np.testing.assert_equal(
        columns, {"id": [2, 3], "x": [0.5, np.nan], "name": ["a", None], "v_0": [1, 3], "v_1": [2, 4]}
    )


def test_hashes_past_int64_stay_ids(read):
    log = read(f"s,a,r\n{2**64 - 1},0,0\n{2**64 - 2},0,0\n", one_step=True)
    assert log.schema.columns[0].labels == (str(2**64 - 2), str(2**64 - 1))


def test_a_prefix_leaves_out_next_values_and_named_columns(read):
    log = read("x1,x2,x1_next,x2_next,xa,r\n1,2,3,4,0,5\n", state="x", action="xa")
    assert transitions(log) == [((1, 2), 0, 5, (3, 4), 0)]


def test_a_named_state_keeps_the_usual_next_state(read):
    assert transitions(read("ward,a,r,next_state\nA,0,1,B\n", state="ward")) == [("A", 0, 1, "B", 0)]


def test_clocks_that_do_not_order_the_file():
    frame = FRAME.drop(columns=["episode", "next_state", "step"])
    assert transitions(read_log(frame.assign(time=[8.5, 9, 7, 8.7, 9.5]))) == EXPECTED
    assert transitions(read_log(frame.assign(time="noon"), time="none")) == EXPECTED


def test_labels_that_look_alike_are_kept_apart_with_a_warning():
    log = read_log(action=["Wait", "wait"], reward=[True, False], one_step=True)
    assert log.actions == ("Wait", "wait")
    assert "look alike" in log.warnings[0]


def test_column_vectors():
    assert transitions(read_log({name: FRAME[[name]].to_numpy() for name in FRAME})) == EXPECTED


def test_an_amount_in_brackets_is_no_list(read):
    assert next(read("a,r\n0,(2)\n0,3\n", one_step=True).chunks()).rewards.tolist() == [-2, 3]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("column", "late"), [("state", 0.5), ("state", 2**40), ("action", 1.5), ("next_state", np.nan), ("episode", 0.4)]
)
def test_the_first_rows_do_not_settle_a_column(tmp_path, suffix, column, late):
    frame = pd.DataFrame({"episode": np.arange(5000), "state": 1, "action": 0, "reward": 2, "next_state": 1, "done": 1})
    frame[column] = [*frame[column][:-1], late]
    getattr(frame, f"to_{suffix}")(tmp_path / f"log.{suffix}")
    log = read_log(tmp_path / f"log.{suffix}")
    found = sorted(row[:3] for row in transitions(log))
    assert found == sorted(zip(frame.state, frame.action, frame.reward, strict=True))
    assert log.n_episodes == 5000


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,0,high,true", "row 30001, column 'r': 'high' is not a number"),
        ("1,0,nan,true", "row 30001, column 'r': the reward is missing"),
        ("1,0,inf,true", "row 30001, column 'r': the number is infinite"),
        ("1,0,1,maybe", "row 30001, column 'done': 'maybe' is not true or false"),
    ],
)
def test_late_faults_are_named(read, line, message):
    with pytest.raises(InputError, match=message):
        read("s,a,r,done\n" + "1,0,0.5,true\n" * 30_000 + line + "\n1,0,0.5,true\n")


def test_columns_kept_as_text(tmp_path):
    (tmp_path / "t.csv").write_text("Ward,n,zip\n8,8,007\n7,7,7\n")
    columns = read_columns(tmp_path / "t.csv", as_text=["ward"])
    np.testing.assert_equal(columns, {"Ward": ["8", "7"], "n": [8, 7], "zip": ["007", "7"]})


def test_a_late_quoted_label(read):
    log = read("a,r\n" + "go,1\n" * 30_000 + '"go",1\n"say ""no"", wait",1\n', one_step=True)
    assert log.actions == ("go", 'say "no", wait')


def test_single_precision_is_read_exactly():
    values = np.array([0.1, 0.7], np.float32)
    log = read_log(state=values, action=values, reward=values, policy_column=values, one_step=True)
    assert transitions(log) == [(x, x, x, None, i) for i, x in enumerate(values.tolist())]


def test_a_late_quoted_label_in_a_folder(tmp_path):
    (tmp_path / "1.csv").write_text("a,r\ngo,1\n")
    (tmp_path / "2.csv").write_text("r,a\n" + "1,go\n" * 30_000 + '1,"go"\n')
    assert read_log(tmp_path, one_step=True).actions == ("go",)
