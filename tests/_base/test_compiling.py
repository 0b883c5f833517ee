"""Whatever has become of the disk cache, the answer is right, and the cache then mends itself."""

import runpy
import sys
from collections import namedtuple
from types import ModuleType

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from untriad._base.compiling import jit_with_cache


@pytest.fixture
def call(tmp_path, monkeypatch):
    """The answer of a function that is made anew, as in a new process, and whether it had to be compiled."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    source = tmp_path / "loops.py"
    source.write_text("def double(pair):\n    return 2 * pair[0]\n")

    def call(argument=(4, 0)):
        function = jit_with_cache(runpy.run_path(str(source), run_name=__name__)["double"])
        return function(argument), bool(function.stats.cache_misses)

    return call


def flipped(data):
    place = data.index(b"\x7fELF") + 100 if b"\x7fELF" in data else len(data) // 2
    return data[:place] + bytes(~each & 255 for each in data[place : place + 50]) + data[place + 50 :]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[: len(data) // 2], flipped])
@pytest.mark.parametrize("kind", ["nbi", "nbc"])
def test_a_damaged_file_is_replaced(call, tmp_path, kind, damage):
    assert call() == (8, True)
    (path,) = tmp_path.rglob(f"*.{kind}")
    path.write_bytes(damage(path.read_bytes()))
    assert [call(), call()] == [(8, True), (8, False)]


def test_an_index_may_name_a_module_that_has_since_moved(call, monkeypatch):
    moved = ModuleType("since_moved")
    moved.Pair = namedtuple("Pair", "first second", module=moved.__name__)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, moved.__name__, moved)
        assert call(moved.Pair(1, 2)) == (2, True)
    assert [call(), call()] == [(8, True), (8, False)]


def test_a_full_disk_neither_fails_nor_leaves_old_code_in_use(call, tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError("No space left on device")

    assert call() == (8, True)
    (tmp_path / "loops.py").write_text("def double(pair):\n    return 20 * pair[0]\n")
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_save_data", full)
        assert call() == (80, True)
    assert [call(), call()] == [(80, True), (80, False)]


@pytest.mark.parametrize("kind", ["nbi", "nbc"])
def test_a_file_that_can_be_neither_read_nor_replaced(call, tmp_path, kind):
    call()
    (path,) = tmp_path.rglob(f"*.{kind}")
    path.unlink()
    path.mkdir()  # which stops root too
    assert call() == (8, True)
