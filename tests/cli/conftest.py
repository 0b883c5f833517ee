import json
from dataclasses import dataclass

import pytest

from untriad.cli import main


@dataclass(frozen=True)
class Outcome:
    code: int
    out: str
    err: str

    def json(self):
        assert (self.code, self.err) == (0, "")
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} is not strict JSON"))


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command line in this process. Words after the first argument are passed whole."""
    monkeypatch.setenv("COLUMNS", "80")
    for forced in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(forced, raising=False)

    def run(line, *words):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *map(str, words)])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run
