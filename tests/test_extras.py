"""A missing extra is named, with a command that installs what pyproject.toml lists for it."""

import re
import shlex
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest

import untriad as ut
from untriad._base.errors import MissingExtraError

EXTRAS = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]["optional-dependencies"]
SPEC = {"problem": "baird-control", "steps": 10, "seeds": 1, "grid": [{"algorithm": ["q-learning"]}]}


def read_minari_folder(folder):
    (folder / "data").mkdir()
    (folder / "data" / "metadata.json").write_text("{}")
    ut.read_log(folder)


@pytest.mark.parametrize(
    ("extra", "module", "use"),
    [
        ("pandas", "pandas", lambda folder: ut.sweep(SPEC, folder).to_frame()),
        ("polars", "pyarrow", lambda folder: ut.read_log(pl.DataFrame({"state": [0], "action": [0], "reward": [1]}))),
        ("minari", "minari", read_minari_folder),
        ("dask", "distributed", lambda folder: ut.sweep(SPEC, folder, scheduler="inproc://unused")),
    ],
    ids=["pandas", "polars", "minari", "dask"],
)
def test_a_missing_extra_is_named(extra, module, use, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=f"needs {module}, from untriad's '{extra}' extra") as caught:
        use(tmp_path)
    assert sorted(shlex.split(re.search("pip install (.*)", str(caught.value))[1])) == sorted(EXTRAS[extra])
