"""The compile cache, seen from separate processes."""

import os
import subprocess
import sys

import numpy as np
import pytest

import untriad as ut

FILES = {
    "helper": "SCALE = 2.0\ndef scaled(x):\n    return SCALE * x\n",
    "rules": "from helper import scaled\ndef rule(x):\n    return scaled(x) + 1.0\n",
    "template": "rule = None\ndef apply(x):\n    return rule(x)\n",
}
APPLY = """
import rules, template
from untriad.engine.cpu.binding import bind
kernel = bind(template.apply, rule=rules.rule)
print(kernel.entry(10.0)(10.0), len(kernel.dispatcher.stats.cache_misses))
"""
LEARN = """
import numpy as np, untriad as ut
from numba.core.event import install_recorder
with install_recorder("numba:run_pass") as passes:
    ut.Learner("td", 3, 0.9).update(np.ones(3), 1.0, np.ones(3))
print(len(passes.buffer))
"""


def run(script, folder, **environment):
    command = [sys.executable, "-W", "error", "-c", script]
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [float(word) for word in done.stdout.split()]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python's own cache misses edits within a second
    for name, text in FILES.items():
        (tmp_path / f"{name}.py").write_text(text)
    return tmp_path


def test_the_cache_is_used_and_never_stale(folder):
    assert run(APPLY, folder) == [21, 1]
    assert run(APPLY, folder) == [21, 0]
    for name, old, new, result in [("rules", "+", "-", 19), ("helper", "*", "+", 11), ("helper", "2.0", "3.0", 12)]:
        path = folder / f"{name}.py"
        path.write_text(path.read_text().replace(old, new))
        assert run(APPLY, folder) == [result, 1]


def test_a_rule_that_cannot_be_imported_is_cached_too(folder):
    script = APPLY.replace("rules.rule", "__import__('runpy').run_path('rules.py')['rule']")
    assert [run(script, folder), run(script, folder)] == [[21, 1], [21, 0]]


def test_no_writable_folder(folder):
    blocked = folder / "__pycache__"
    blocked.touch()  # a file in the folder's place stops root too
    assert run(APPLY, folder, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == [21, 1]
    assert not list(folder.rglob("*.nbi"))


def test_a_second_process_compiles_nothing_for_a_learner(tmp_path):
    ut.Learner("td", 3, 0.9).update(np.ones(3), 1.0, np.ones(3))
    assert run(LEARN, tmp_path) == [0]
