import os
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest

from untriad.cli import app

COMMANDS = [command.callback.__name__ for command in app.registered_commands]


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_an_example_and_loads_no_numerical_library(command):
    line = [sys.executable, "-X", "importtime", "-m", "untriad", *command.split(), "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    loaded = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert f"Example:\n    untriad {command}" in done.stdout
    assert "typer" in loaded
    assert not loaded & {"numpy", "scipy", "numba", "matplotlib", "gymnasium", "pandas", "duckdb"}


def test_version(cli):
    assert cli("--version").out == f"untriad {version('untriad')}\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_shows_progress_and_ctrl_c_exits_quietly():
    screen, terminal = os.openpty()
    line = [sys.executable, "-m", "untriad", "simulate", "baird-prediction", "-a", "td", "--steps", "1e10", "--json"]
    with subprocess.Popen(
        line,
        stdout=subprocess.PIPE,
        stderr=terminal,
        env={**os.environ, "TERM": "xterm"},
        # A background job inherits SIGINT as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(terminal)
        try:
            shown = b""
            while b"%" not in shown:
                shown += os.read(screen, 4096)
            process.send_signal(signal.SIGINT)
            out, _ = process.communicate(timeout=60)
            shown += os.read(screen, 65536)
        finally:
            process.kill()
            os.close(screen)
    assert (process.returncode, out) == (130, b"")
    assert b"Simulating" in shown
    assert b"Traceback" not in shown
