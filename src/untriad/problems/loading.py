"""The one door for problems: by name, from a file, or from a mapping."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from untriad._base.archives import read_archive
from untriad._base.errors import InputError, unknown
from untriad._base.memory import require
from untriad.problems.builtin import BUILT_IN
from untriad.problems.limits import within
from untriad.problems.problem import Problem, check_keys
from untriad.problems.toy_text import from_gymnasium

ProblemSource = Problem | str | os.PathLike[str] | Mapping[str, Any]


def load_problem(source: ProblemSource) -> Problem:
    """A problem from a built-in name, a .json or .npz file, a mapping with a file's keys, or `gym:` and an id."""
    if isinstance(source, Problem):
        return source
    if isinstance(source, Mapping):
        return _from_mapping(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A problem is a name, a path, a mapping or a Problem, not {type(source).__name__}.")
    text = os.fspath(source)
    if text in BUILT_IN:
        return BUILT_IN[text]()
    if text.startswith("gym:"):
        return from_gymnasium(text.removeprefix("gym:"))
    path = Path(os.path.expanduser(text))
    read = {".json": _read_json, ".npz": read_archive}.get(path.suffix.lower())
    if read is None:
        if path.suffix or os.path.isfile(path):
            raise InputError(f"Cannot read {path}: a problem file's name must end in .json or .npz.")
        raise unknown("problem", text, BUILT_IN)
    content = read(path)
    try:
        return _from_mapping({"name": path.stem, **content})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _from_mapping(content: Mapping[str, Any]) -> Problem:
    check_keys(content)
    for key in ("transitions", "rewards"):
        if content.get(key) is None:
            raise InputError(f"A problem needs the key {key!r}.")
    # A .npz file holds a number or a name as an array.
    scalars = {key: content[key] for key in ("discount", "name") if isinstance(content.get(key), np.ndarray)}
    return Problem(**{**content, **{key: value.item() for key, value in scalars.items() if value.size == 1}})


def _read_json(path: Path) -> dict[str, Any]:
    try:
        within("bytes of JSON", size := path.stat().st_size)
        require(2 * size, "Reading it")
        text = path.read_bytes()
        # Each entry takes a place in a list and one in an array, and each fraction is an object too.
        require(size + 16 * text.count(b",") + 24 * text.count(b"."), "Reading it")
        content = json.loads(text, object_pairs_hook=_without_repeats)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path}: it is not valid JSON ({error}).") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold one JSON object, with the keys 'transitions' and 'rewards'.")
    return content


def _without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    content = {}
    for key, value in items:
        if key in content:
            raise InputError(f"The key {key!r} is given twice.")
        content[key] = value
    return content
