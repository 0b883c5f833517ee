"""The flags and names of each library, and boundaries that the data contradict."""

import json

import duckdb
import numpy as np
import pandas as pd
import pytest
from known_logs import CORRIDOR, corridor, expected, plain, transitions, whole

from untriad import InputError, evaluate, read_log

D = corridor(150)
LAST = D.ended | D.cut
STEPS = {"observations": D.s, "actions": D.a, "rewards": D.r}
MOVES = STEPS | {"next_observations": D.n}
INFOS = [{"TimeLimit.truncated": True} if cut else {} for cut in D.cut]


@pytest.mark.parametrize(
    "columns",
    [
        MOVES | {"dones": LAST, "timeouts": D.cut},
        MOVES | {"terminals": LAST, "timeouts": D.cut},
        MOVES | {"done": LAST, "truncated": D.cut},
        MOVES | {"not_done": ~LAST, "timeout": D.cut},
        MOVES | {"done": LAST, "info/TimeLimit.truncated": D.cut},
        MOVES | {"done": LAST, "infos": INFOS},
        MOVES | {"done": LAST, "infos": {"TimeLimit.truncated": D.cut}},
        MOVES | {"terminated": D.ended, "truncated": D.t == 11},
        MOVES | {"done": D.ended, "truncated": D.t == 11},
        MOVES | {"terminateds": D.ended, "dones": LAST},
        MOVES | {"absorbing": D.ended, "last": LAST},
        MOVES | {"terminals": D.ended, "episode_starts": D.t == 0},
        MOVES | {"terminals": D.ended, "timeouts": D.cut, "metadata/algorithm": "SAC", "weights": np.ones((3, 3))},
        {name: each.to_numpy()[:, None] for name, each in (MOVES | {"dones": LAST, "timeouts": D.cut}).items()},
        STEPS | {"terminals": D.ended, "timeouts": D.cut},
        STEPS | {"terminals": D.ended, "episode_terminals": LAST},
    ],
    ids=lambda columns: " ".join(list(columns)[3:]),
)
def test_each_librarys_flags(columns):
    log = read_log(columns)
    assert transitions(log) == expected(D, "next_observations" in columns)
    assert not log.warnings


def test_a_flag_of_last_rows_that_is_named_as_truncated():
    assert transitions(read_log(MOVES | {"terminals": D.ended, "last": LAST}, truncated="last")) == expected(D)


def test_terminated_at_every_time_limit_is_doubted():
    log = read_log(MOVES | {"terminated": LAST, "truncated": D.cut})
    assert transitions(log) == expected(D)
    assert "'terminated' and 'truncated' are both set" in log.warnings[0]


@pytest.mark.parametrize(
    "flags", [{"terminals": "ended", "episode_terminals": "last"}, {"dones": "last", "timeouts": "cut"}]
)
def test_the_value_without_next_states(flags):
    steps = corridor().assign(last=lambda steps: steps.ended | steps.cut)
    log = {"observations": steps.s, "actions": steps.a, "rewards": steps.r} | {k: steps[v] for k, v in flags.items()}
    estimate = evaluate(log, "uniform", discount=0.95)
    assert estimate.value == pytest.approx(CORRIDOR, abs=0.03)
    assert estimate.logged_value == pytest.approx(CORRIDOR, abs=0.03)  # the whole return, not that up to the limit


def lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize("size", [None, 50])
def test_rllib_batches(tmp_path, size):
    names = {"t": "t", "eps_id": "e", "actions": "a", "rewards": "r", "terminateds": "ended", "truncateds": "cut"}
    batches = [
        {"type": "SampleBatch", "obs": [[s] for s in steps.s], "new_obs": [[s] for s in steps.n]}
        | {"infos": [{}] * len(steps), "action_logp": [np.log(0.5)] * len(steps)}
        | {key: steps[name].tolist() for key, name in names.items()}
        for _, steps in D.groupby("e" if size is None else D.index // size)
    ]
    log = read_log(lines(tmp_path / "batches.json", batches))
    assert transitions(log) == expected(D)
    np.testing.assert_allclose(whole(log).propensities, 0.5)
    with pytest.raises(InputError, match="output_compress_columns"):
        read_log(lines(tmp_path / "packed.json", [batches[0] | {"obs": "BCJNGGhA", "new_obs": "BCJNGGhA"}]))


def test_an_episode_on_each_line(tmp_path):
    episodes = [
        {"observations": [*steps.s, *steps.n[-1:]], "actions": [*steps.a], "rewards": [*steps.r]}
        | {"terminated": bool(steps.ended.any())}
        for _, steps in D.groupby("e")
    ]
    assert transitions(read_log(lines(tmp_path / "episodes.jsonl", episodes))) == expected(D)


@pytest.mark.parametrize("form", ["rows", "steps", "lists"])
def test_rlds(tmp_path, form):
    closing = D[LAST].assign(s=D.n, a=-1, r=0.0, t=99)
    rows = pd.concat([D.assign(ended=False), closing]).sort_values(["e", "t"])
    steps = pd.DataFrame({"observation": rows.s, "action": rows.a, "reward": rows.r, "discount": 1.0})
    source = steps = steps.assign(is_first=rows.t == 0, is_last=rows.t == 99, is_terminal=rows.ended)
    if form != "rows":
        orient = "records" if form == "steps" else "list"
        source = lines(tmp_path / "a.jsonl", [{"steps": each.to_dict(orient)} for _, each in steps.groupby(rows.e)])
    log = read_log(source)
    assert (transitions(log), log.actions, log.warnings) == (expected(D), (0, 1), ())


def test_rlds_names_on_rows_that_are_decisions():
    log = read_log(STEPS | {"is_first": D.t == 0, "is_last": LAST, "is_terminal": D.ended})
    assert transitions(log) == expected(D, next_states=False)
    assert "'is_last'" in log.warnings[0]


def test_reagent_features_in_a_map(tmp_path):
    frame = pd.DataFrame({"mdp_id": D.e, "sequence_number": D.t, "action": D.a, "reward": D.r, "x": D.s, "y": D.n})
    duckdb.from_df(frame.assign(not_terminal=~D.ended)).select(
        "* EXCLUDE (x, y), MAP {7: x} AS state_features, MAP {7: y} AS next_state_features"
    ).write_parquet(str(tmp_path / "log.parquet"))
    assert transitions(read_log(tmp_path / "log.parquet")) == expected(D)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("short", [0, 1])
def test_minari_with_a_mask_in_the_observation(tmp_path, monkeypatch, short):
    import minari
    from gymnasium import spaces
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    cells, masks = np.array([1, 2, 3]), np.int8([[1, 0], [1, 1], [0, 1]])
    observed = {"cell": cells[: 3 - short], "action_mask": masks[: 3 - short]}
    flags = {"terminations": [False, False], "truncations": [False, True]}
    minari.create_dataset_from_buffers(
        "masked-v0",
        [EpisodeBuffer(0, observations=observed, actions=[0, 1], rewards=[0.5, 2], **flags)],
        observation_space=spaces.Dict(cell=spaces.Discrete(4), action_mask=spaces.MultiBinary(2)),
        action_space=spaces.Discrete(2),
    )
    log = read_log("~/masked-v0")
    assert transitions(log) == [(1, 0, 0.5, 2, 0), (2, 1, 2, 3, 0)][: 2 - short]
    assert (whole(log).mask.tolist(), whole(log).next_mask.tolist()) == (
        masks[: 2 - short].tolist(),
        masks[1 : 3 - short].tolist(),
    )


@pytest.mark.parametrize("dropout", [False, True])
def test_cut_off_rows_leave_the_chance_of_ending_as_it_is(dropout):
    random = np.random.default_rng(0)
    lives, watched = random.geometric(0.3, 20_000), random.geometric(0.25, 20_000) if dropout else 3
    lengths = np.minimum(lives, watched)
    last = np.isin(np.arange(lengths.sum()), lengths.cumsum() - 1)
    ended = last & np.repeat(lives <= watched, lengths)
    states, actions = random.integers(2, size=(2, len(last)))
    log = read_log(state=states, action=actions, reward=1.0 + actions, terminated=ended, truncated=last & ~ended)
    assert whole(log).terminated.mean() == pytest.approx(0.3, abs=0.01)
    assert evaluate(log, "uniform", discount=0.95).value == pytest.approx(1.5 / (1 - 0.95 * 0.7), abs=0.12)


def test_the_only_endings_are_kept_with_a_warning():
    log = read_log(state=[0, 1] * 2, action=[0] * 4, reward=[0, 1] * 2, terminated=[0, 1, 0, 0], truncated=[0, 0, 0, 1])
    assert whole(log).terminated.sum() == 1
    assert "next_state" in log.warnings[0]


@pytest.mark.parametrize("start", ["one", "any", "measured"])
def test_a_next_state_that_is_the_reset_state(start):
    # Each episode counts its cells from an offset of its own.
    offsets = {"one": 0 * D.e, "any": D.e * 7 % 40, "measured": np.sin(D.e)}[start]
    true = D.assign(s=D.s + offsets, n=D.n + offsets)
    log = read_log(plain(true).assign(next_state=true.n.where(~LAST, true.s.shift(-1, fill_value=0))))
    assert transitions(log) == expected(true, next_states=False)
    assert "'next_state' is a start state" in log.warnings[0]
    assert not read_log(plain(true)).warnings


@pytest.mark.parametrize("cost", [0, 1])
def test_a_reset_that_was_logged_as_a_step(cost):
    true = D.assign(r=D.r - cost)
    resets = D[LAST].assign(s=D.n, n=0, r=0.0, ended=False, cut=False)
    log = read_log(plain(pd.concat([true, resets[:-1]]).sort_values("e", kind="stable")).drop(columns="episode"))
    assert transitions(log) == expected(true)
    assert "resets itself" in log.warnings[0]


def test_a_replay_buffer_of_several_environments():
    buffer = {name: np.column_stack([each] * 2) for name, each in (MOVES | {"dones": LAST, "timeouts": D.cut}).items()}
    assert transitions(read_log(buffer)) == expected(pd.concat([D, D.assign(e=D.e + 150)]))


@pytest.mark.parametrize("columns", [[], ["episode"], ["next_state"]])
def test_an_end_flag_that_stays_on(columns):
    rows = pd.concat([D, *[D[D.ended].assign(s=5)] * 10]).sort_values("e", kind="stable")
    log = read_log(plain(rows)[["state", "action", "reward", "terminated", "truncated", *columns]])
    assert transitions(log) == expected(D, "next_state" in columns)
    assert "'terminated'" in log.warnings[0]


def test_a_time_limit_that_stays_on():
    rows = pd.concat([D, *[D[D.cut].assign(s=9, n=9)] * 3]).sort_values("e", kind="stable")
    log = read_log(plain(rows).drop(columns="episode"))
    assert transitions(log) == expected(D)
    assert "'truncated' seems to stay on" in log.warnings[0]


@pytest.mark.parametrize("done", [~LAST, D.ended.cummax()])
def test_an_end_flag_that_is_mostly_on(done):
    assert "'done' is set in most rows" in " ".join(read_log(MOVES | {"done": done}).warnings)


def test_one_row_of_padding_is_named():
    rows = pd.concat([D, D[D.ended].assign(s=5)]).sort_values("e", kind="stable")
    assert "'terminated' seems to stay on" in read_log(plain(rows).drop(columns=["episode", "next_state"])).warnings[0]


def test_a_flag_that_describes_the_whole_episode():
    log = read_log(plain(D).assign(terminated=D.groupby("e").ended.transform("max")))
    assert transitions(log) == expected(D)
    assert "'terminated' is the same in every row" in log.warnings[0]


@pytest.mark.parametrize("flags", [{"done": False}, {"done": False, "timeout": LAST}, {"timeout": False}])
def test_a_flag_that_is_never_set(flags):
    log = read_log(plain(D).drop(columns=["terminated", "truncated"]).assign(**flags))
    assert f"{next(iter(flags))!r} is never set" in log.warnings[0]


def test_a_task_that_never_ends_needs_no_warning():
    assert not read_log(plain(D[D.e.isin(D.e[D.cut])])).warnings


def test_the_time_limit_is_the_commonest_length():
    random = np.random.default_rng(0)
    actions = random.integers(2, size=(500, 100))
    after = (random.integers(50, size=(500, 1)) + (2 * actions - 1).cumsum(1)) % 50
    columns = {"s": (after - 2 * actions + 1) % 50, "a": actions, "r": 1.0 + actions, "sp": after}
    log = read_log({name: each.ravel() for name, each in columns.items()})
    assert (log.n_episodes, whole(log).terminated.sum()) == (500, 0)
    assert "--time-limit 100" in log.warnings[0]
    assert evaluate(log, "uniform", discount=0.95).value == pytest.approx(30, abs=1)


def test_a_common_length_that_many_pass_is_no_time_limit():
    episode = np.repeat(np.arange(100), [5] * 80 + [6] * 15 + [7] * 5)
    log = read_log(state=np.arange(len(episode)) / 7, action=episode * 0, reward=episode, episode=episode)
    assert whole(log).terminated.sum() == 100


def test_logged_value_is_a_long_run_rate():
    """Machines are watched from new, so the rows' mean is not the rate."""
    random, rows = np.random.default_rng(0), []
    for episode in range(100):
        wear = 0
        for t in range(110):
            after = 0 if wear >= 50 else wear + int(random.random() < 0.6)
            rows.append((episode, wear, int(wear >= 50), -10.0 if wear >= 50 else -0.01 * wear, after, t == 109))
            wear = after
    frame = pd.DataFrame(rows, columns=["episode", "state", "action", "reward", "next_state", "truncated"])
    rate = (-10 - 12.25 / 0.6) / (50 / 0.6 + 1)
    assert evaluate(frame, "logged", average_reward=True).logged_value == pytest.approx(rate, abs=0.015)
