"""When a run is saved, and whether a saved one may be continued."""

import dataclasses
import hashlib
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from untriad._base.archives import read_archive
from untriad._base.errors import InputError
from untriad.algorithms import Algorithm
from untriad.features import FeatureMap
from untriad.model import Model
from untriad.model.storage import Arrays
from untriad.problems import Problem

_SECONDS = 2.0  # between checkpoints, at least
_SHARE = 0.03  # of the time that writing them may take
START_OVER = "To start over, give --no-resume (in Python, resume=False)."


class Checkpoints:
    """A checkpoint is a model file whose extras hold the rest of the run, and the `settings` that it belongs to."""

    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        self.path = path
        self._settings = {name: _described(value) for name, value in settings.items()}
        self._next = 0.0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self, snapshot: Callable[[], tuple[Model, Arrays]]) -> None:
        began = time.monotonic()
        model, arrays = snapshot()
        arrays["settings"] = np.frombuffer(json.dumps(self._settings).encode(), np.uint8)
        model.extras |= {f"run.{name}": array for name, array in arrays.items()}
        model.save(self.path)
        now = time.monotonic()
        self._next = now + max(_SECONDS, (now - began) / _SHARE)

    def load(self, resume: bool | None, certain: bool) -> Arrays | None:
        """The run to continue, if any. Unless `certain`, equal settings do not prove that it is the same run."""
        if resume is False or not self.path.exists():
            return None
        found = read_archive(self.path)
        arrays = {name.removeprefix("extras.run."): found[name] for name in found if name.startswith("extras.run.")}
        try:
            settings = dict(json.loads(arrays["settings"].tobytes()))
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{self.path} is not a checkpoint of a training run. {START_OVER}") from None
        for name, now in self._settings.items():
            if (then := settings.get(name, now)) != now:  # an earlier version compared fewer
                change = f": {then} then, and {now} now" if len(f"{then}{now}") < 400 else ""
                raise InputError(
                    f"The checkpoint {self.path} is of a run that differs in its {name}{change}. {START_OVER}"
                )
        if resume is None and not certain:
            raise InputError(
                f"The checkpoint {self.path} exists. If your environment and functions are unchanged, continue it with "
                f"resume=True. {START_OVER}"
            )
        return arrays


def file_digest(given: Any) -> str | None:
    """What changes with the contents of the file that `given` names, if it names one."""
    if not (isinstance(given, str | os.PathLike) and os.path.isfile(path := os.path.expanduser(given))):
        return None
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:12]


def _described(value: Any) -> str:
    """Text that is the same in every process, and changes with the value. Of a function, only its name is known."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"array {hashlib.sha256(value.tobytes()).hexdigest()[:12]}"
    if sparse.issparse(value):
        rows = value.tocsr()
        return _described([rows.data, rows.indices, rows.indptr])
    if isinstance(value, Algorithm):
        return f"{type(value).__qualname__}({', '.join(f'{name}={part!r}' for name, part in value.identity().items())})"
    if isinstance(value, Problem):
        return _described({name: part for name, part in vars(value).items() if name != "_cache"})
    if isinstance(value, Model):
        return _described([value.features, value.weights])
    if isinstance(value, FeatureMap):
        return _described(value.arrays())
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{name}: {_described(part)}" for name, part in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_described, value))}]"
    if isinstance(value, str | int | float | Path | np.generic | None) or dataclasses.is_dataclass(value):
        return str(value)
    return getattr(value, "__name__", type(value).__name__)


@contextmanager
def deferred_interrupt(wanted: bool) -> Iterator[list[int]]:
    """A list that a first Ctrl-C fills, so that the run can stop where it can be saved. A second stops it at once."""
    received: list[int] = []
    main = threading.current_thread() is threading.main_thread()
    if not (wanted and main and signal.getsignal(signal.SIGINT) is signal.default_int_handler):
        yield received
        return

    def note(number: int, _: Any) -> None:
        received.append(number)
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield received
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if received:
        raise KeyboardInterrupt
