import io
import json
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from untriad._base.archives import read_archive
from untriad._base.errors import InputError
from untriad.problems import from_gymnasium, load_problem, optimal_values, random_problem

SMALL = Path(__file__).parents[1] / "data" / "small-problem.json"
CONTENT = json.loads(SMALL.read_text())


def test_every_source_gives_the_same_problem(tmp_path):
    np.savez_compressed(tmp_path / "small.npz", **CONTENT)
    (tmp_path / "windows.JSON").write_text(json.dumps(CONTENT), encoding="utf-16")
    for source in (SMALL, str(SMALL), CONTENT, tmp_path / "small.npz", tmp_path / "windows.JSON"):
        problem = load_problem(source)
        assert load_problem(problem) is problem
        assert problem.discount == 0.9
        np.testing.assert_allclose(problem.transitions.toarray().reshape(6, 3, 6), CONTENT["transitions"])
        np.testing.assert_array_equal(problem.features.reshape(6, 3, 4), CONTENT["features"])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("baird-contrl", "Did you mean 'baird-control'"),
        ("missing.json", "Cannot read missing.json"),
        ("missing.npz", "Cannot read missing.npz"),
        ("problem.csv", "must end in .json or .npz"),
        ("gym:Nothing-v0", "Unknown environment 'Nothing-v0'"),
        ("gym:CartPole-v1", "no table P"),
        (CONTENT | {"reward": 1}, "Did you mean 'rewards'"),
        ({"rewards": [[0]]}, "needs the key 'transitions'"),
        (3, "not int"),
    ],
)
def test_bad_sources_are_named(source, message):
    with pytest.raises(InputError, match=message):
        load_problem(source)


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "not valid JSON"), ("[" * 10**5, "not valid JSON"), ("[]", "one JSON object"), ('{"a":1,"a":2}', "twice")],
    ids=["empty", "deep", "list", "repeat"],
)
def test_bad_json_is_named(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(InputError, match=f"bad.json.*{message}"):
        load_problem(tmp_path / "bad.json")


def test_archives_refuse_pickles_and_excess(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, policy=None)
    with pytest.raises(InputError, match="'policy' holds pickled"):
        read_archive(path)
    np.savez_compressed(path, a=np.zeros(100), b=np.zeros(100))
    with pytest.raises(InputError, match="unpacks to 1,600 bytes"):
        read_archive(path, limit=1000)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.npy", header.getvalue())
    with pytest.raises(InputError, match="shorter than its header"):
        read_archive(path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_archive_is_refused_or_right(tmp_path, save):
    path, rng, refused = tmp_path / "a.npz", np.random.default_rng(0), 0
    save(path, **CONTENT)
    clean = path.read_bytes()
    for position in rng.integers(len(clean), size=300):
        path.write_bytes(clean[:position] + (rng.bytes(1) + clean[position + 1 :] if position % 4 else b""))
        try:
            arrays = read_archive(path)
        except InputError:
            refused += 1
        else:
            assert {key: array.tolist() for key, array in arrays.items()} == CONTENT
    assert refused > 150


def test_toy_text_has_its_known_values():
    assert optimal_values(from_gymnasium("FrozenLake-v1", discount=1)).value == pytest.approx(14 / 17)
    assert optimal_values(from_gymnasium("CliffWalking-v1", discount=1)).value == pytest.approx(-13)
    assert np.flatnonzero(load_problem("gym:FrozenLake-v1").terminal).tolist() == [5, 7, 11, 12, 15]


def test_a_state_that_only_sometimes_ends_gets_a_terminal_state():
    env = SimpleNamespace(P={0: {0: [(0.25, 0, 1, False), (0.25, 0, 3, False), (0.5, 0, 0, True)]}})
    problem = from_gymnasium(env, discount=1)
    assert problem.terminal.tolist() == [False, True]
    assert optimal_values(problem).value == pytest.approx(2)


def test_random_problems_are_seeded_and_as_sparse_as_asked():
    first, again, other = (random_problem(30, 2, 50, seed=seed, successors=7, active=4) for seed in (1, 1, 2))
    assert (first.transitions != again.transitions).nnz == 0 < (first.transitions != other.transitions).nnz
    assert set(np.diff(first.transitions.indptr)) == {7}
    assert set(np.diff(first.features.indptr)) == {4}
    with pytest.raises(InputError, match="limit"):
        random_problem(10**6, 2, seed=0)
