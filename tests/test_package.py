import pkgutil
import subprocess
import sys

import pytest

import untriad


def test_importing_loads_only_the_standard_library():
    script = "import sys; before = set(sys.modules); import untriad; print(*set(sys.modules) - before)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"untriad"}


@pytest.mark.parametrize("name", untriad.__all__)
def test_public_names_resolve(name):
    assert getattr(untriad, name).__name__ == name
    assert name in dir(untriad)


def test_no_submodule_shadows_a_public_name():
    assert not {module.name for module in pkgutil.iter_modules(untriad.__path__)} & set(untriad.__all__)


def test_an_unknown_name_is_an_attribute_error():
    assert not hasattr(untriad, "simulat")
