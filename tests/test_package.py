import ast
import graphlib
import pkgutil
import subprocess
import sys
from pathlib import Path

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


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions count, and so do those for type checkers."""
    root = Path(untriad.__file__).parent
    files = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in root.rglob("*.py")
    }

    def imported(path):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names = (f"{node.module}.{each.name}" for each in node.names)
                yield from (name if name in files else node.module for name in names)

    graph = {name: set(imported(path)) & files.keys() for name, path in files.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == files.keys()
