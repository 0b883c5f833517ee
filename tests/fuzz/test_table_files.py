import gzip
import json

import duckdb
import numpy as np
import pytest
from damage import ODD, attempt, damaged_bytes, damaged_trees

import untriad as ut
from untriad.experiments.sweeps.grids import read_spec
from untriad.policies.logged import policy_for_log

NAMES = ["episode", "state", "action", "reward", "next_state", "terminated"]
ROWS = [[i // 3, "abc"[i % 3], ("left", "right")[i % 2], i / 4, "bca"[i % 3], i % 3 == 2] for i in range(9)]
CSV = "".join(",".join(map(str, row)) + "\n" for row in (NAMES, *ROWS)).encode()
POLICY = b"state,action,probability\na,left,0.25\na,right,0.75\nb,left,1\nc,right,1\n"


@pytest.fixture(scope="module")
def log():
    return ut.read_log(dict(zip(NAMES, zip(*ROWS, strict=True), strict=True)))


def read(path, data, case):
    """The rows of a log that is accepted, which must be fit for the compiled loops."""
    path.write_bytes(data)
    if log := attempt(case, ut.read_log, path):
        (chunk,) = log.chunks()
        assert all(np.isfinite(each).all() for each in (chunk.states, chunk.rewards, chunk.next_states)), case
        assert 0 <= chunk.actions.min() <= chunk.actions.max() < len(log.actions), case
        assert not (chunk.terminated & chunk.truncated).any(), case
        return chunk
    return None


def test_damage_to_a_csv_log_stays_in_its_lines(tmp_path):
    for data in damaged_bytes(CSV, 15):
        if chunk := read(tmp_path / "log.csv", data, data):
            lines = data.splitlines()
            intact = {row[3] for row, line in zip(ROWS, CSV.splitlines()[1:], strict=True) if line in lines}
            assert intact <= set(chunk.rewards), data


def test_a_json_log_with_odd_values(tmp_path):
    for case, rows in damaged_trees([dict(zip(NAMES, row, strict=True)) for row in ROWS], 12):
        if chunk := read(tmp_path / "log.jsonl", "\n".join(map(json.dumps, rows)).encode(), case):
            assert len({row[3] for row in ROWS} - set(chunk.rewards)) <= 1, case


def test_damaged_binary_logs(tmp_path):
    (tmp_path / "log.csv").write_bytes(CSV)
    with duckdb.connect() as connection:
        connection.read_csv(str(tmp_path / "log.csv")).write_parquet(str(tmp_path / "log.parquet"))
    for data in damaged_bytes((tmp_path / "log.parquet").read_bytes(), 8):
        read(tmp_path / "log.parquet", data, data)
    for data in damaged_bytes(gzip.compress(CSV, mtime=0), 8):
        if chunk := read(tmp_path / "log.csv.gz", data, data):
            assert chunk.rewards.tolist() == [row[3] for row in ROWS], data


def test_arrays_with_odd_values():
    columns = {name: list(cells) for name, cells in zip(NAMES, zip(*ROWS, strict=True), strict=True)}
    for case, changed in damaged_trees(columns, 12):
        if log := attempt(case, ut.read_log, changed):
            assert log.n_rows >= len(ROWS) - 1, case


def chances(case, policy, log):
    found = attempt(case, lambda: policy_for_log(policy, log).probabilities(log.schema.encode(["a", "b", "c"])))
    if found is not None:
        assert (found >= 0).all(), case
        np.testing.assert_allclose(found.sum(axis=1), 1)
    return found


def test_a_damaged_policy_file_keeps_its_intact_rows(log, tmp_path):
    for data in damaged_bytes(POLICY, 15):
        (tmp_path / "policy.csv").write_bytes(data)
        if (found := chances(data, tmp_path / "policy.csv", log)) is not None:
            np.testing.assert_allclose(found[:, 0], [0.25, 1, 0], atol=0.012, err_msg=repr(data))


def test_policies_with_odd_values(log):
    for policy in ({"a": {"left": 0.25, "right": 0.75}, "b": "left", "c": [0, 1]}, [[0.25, 0.75], [1, 0], [0, 1]]):
        for case, changed in damaged_trees(policy, 300):
            if (found := chances(case, changed, log)) is not None:
                assert np.isclose(found[:, 0], [0.25, 1, 0]).sum() >= 2, case


def test_a_policy_file_keeps_labels_that_look_like_numbers_apart(tmp_path):
    log = ut.read_log(state=["007", "7", "x"], action=["01", "1", "y"], reward=[0, 1, 2], one_step=True)
    (tmp_path / "policy.csv").write_text("state,action\n007,1\n7,01\n")
    found = policy_for_log(tmp_path / "policy.csv", log).probabilities(log.schema.encode(["007", "7"]))
    assert [log.actions[each] for each in found.argmax(axis=1)] == ["1", "01"]


@pytest.mark.parametrize("reader", [ut.load_problem, ut.load_model, ut.read_log, "policy", "sweep"])
def test_odd_paths_and_objects_are_refused(reader, log, tmp_path):
    reader = {"policy": lambda given: policy_for_log(given, log), "sweep": read_spec}.get(reader, reader)
    odd = [each for each in ODD if each not in ("", [0.5, 0.5])]
    for suffix in (".json", ".npz", ".csv", ".toml"):
        (tmp_path / f"folder{suffix}").mkdir()
        (tmp_path / f"empty{suffix}").touch()
        odd += [tmp_path / f"{stem}{suffix}" for stem in ("folder", "empty", "absent")]
    for given in odd:
        assert attempt(given, reader, given) is None
