"""Logs made from problems follow those problems."""

import numpy as np
import pytest

from untriad import InputError, Problem, read_log, write_log

# Action 0 moves to the other state. Action 1 ends the episode half of the time, and otherwise stays.
MOVES = [[[0, 1, 0], [0.5, 0, 0.5]], [[1, 0, 0], [0, 0.5, 0.5]], [[0, 0, 1]] * 2]
PROBLEM = Problem(MOVES, [[1, 2], [3, 4], [0, 0]], 1.0, start=[1, 0, 0], terminal=[0, 0, 1])


def test_frequencies():
    log = write_log(PROBLEM, episodes=20_000, behavior=[[0.2, 0.8]] * 3)
    (rows,) = log.chunks(10**6)
    assert log.n_episodes == rows.terminated.sum() == 20_000
    assert log.n_rows / 20_000 == pytest.approx(1 / 0.4, rel=0.02)
    assert rows.actions.mean() == pytest.approx(0.8, abs=0.01)
    assert not rows.states[rows.first].any()
    np.testing.assert_array_equal(rows.rewards, 1 + 2 * rows.states[:, 0] + rows.actions)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "it's.csv.gz", "a.parquet"])
def test_the_file_holds_the_same_log(tmp_path, name):
    options = {"steps": 200, "time_limit": 3, "measurements": [[0.1, 5], [1 / 3, 6], [0.3, 7]]}
    made = write_log(PROBLEM, tmp_path / name, **options)
    np.testing.assert_equal(list(made.chunks()), list(read_log(tmp_path / name).chunks()))
    assert (made.n_rows, made.distinct_states(9).tolist()) == (200, [[0.1, 5], [1 / 3, 6]])
    assert np.bincount(next(made.chunks()).episode).max() == 3


def test_one_seed_settles_the_stream():
    first, again, other = (next(write_log("access-control", steps=99, seed=seed).chunks()) for seed in (1, 1, 2))
    np.testing.assert_equal(first, again)
    assert (first.actions != other.actions).any()
    assert (first.first.sum(), first.terminated.sum(), first.truncated[-1]) == (1, 0, True)


def test_endless_episodes_are_refused_and_the_old_file_survives(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(InputError, match="may never end"):
        write_log(PROBLEM, tmp_path / "a.csv", episodes=1, behavior=[[1, 0]] * 3)
    assert (tmp_path / "a.csv").read_text() == "old"


def test_blocks_join_up(monkeypatch):
    whole = list(write_log(PROBLEM, steps=100, time_limit=3).chunks())
    monkeypatch.setattr("untriad.experiments.simulation.recording._BLOCK_CELLS", 64)
    np.testing.assert_equal(list(write_log(PROBLEM, steps=100, time_limit=3).chunks()), whole)
