"""Seeded damage to files and to the values in them, and text that tries to be more than text."""

import copy
import io
import random

import numpy as np

from untriad import InputError

HOSTILE = (
    "x'); DROP TABLE given; --",
    'a"b,c',
    "$\\nosuch{$",
    "[/red][bold]",
    "\x1b[2J\x1b]0;title\x07",
    "=1+1",
    "@SUM(A1)",
    "{0}%s?$1",
    "</text><b>&",
    "two\nlines",
    "place",
    "é\u202eß",
)
ODD = (
    *(None, True, False, 0, -1, 2, 0.5, 1e308, -1e308, 5e-324, float("nan"), float("inf"), 2**63, 10**400),
    *("", "auto", "1", "\x00", "a\x00.json", "~nobody-of-that-name/x.json", "\ud800", "x" * 5000, *HOSTILE[:5]),
    *([], [[]], [None], [1, "a"], [[1], [1, 2]], [0.5, 0.5], {}, {"start": 1}, {"start": []}, [{}]),
)
_PIECES = (b"\x00", b"\xff", b"\n", b"\r", b'"', b"'", b",", b";", b"[", b"{", b"-", b"1e999", b"nan", b" ", b"9" * 30)


def attempt(case, function, *arguments, **options):
    """The result, or None for an InputError that says something. Any other error fails, naming the case."""
    try:
        return function(*arguments, **options)
    except InputError as error:
        message = str(error)
    except Exception as error:
        error.add_note(f"Given: {case!a:.600}")
        raise
    assert len(message) > 15
    return None


def damaged_bytes(data, count):
    """Copies that are cut short, or have a stretch flipped, dropped, repeated or replaced."""
    rng = random.Random(0)
    for _ in range(count):
        start = rng.randrange(len(data))
        stop = start + rng.choice((1, 1, 2, 8, 40))
        head, part, tail = data[:start], data[start:stop], data[stop:]
        flipped = bytes([part[0] ^ 1 << rng.randrange(8)]) + part[1:]
        middle = rng.choice((flipped, flipped, b"", part * 2, rng.choice(_PIECES), rng.choice(_PIECES) + part))
        yield head if rng.random() < 0.1 else head + middle + tail


def damaged_trees(tree, count):
    """What was changed, and a copy of nested lists and dicts in which one part is gone or is an odd value."""
    rng = random.Random(0)
    for _ in range(count):
        node = changed = copy.deepcopy(tree)
        path = []
        while True:
            path.append(key := rng.choice(list(node) if isinstance(node, dict) else range(len(node))))
            if not (isinstance(node[key], dict | list) and node[key]) or rng.random() < 0.3:
                break
            node = node[key]
        if rng.random() < 0.1:
            del node[key]
            yield path, changed
        else:
            node[key] = rng.choice(ODD)
            yield (path, node[key]), changed


def damaged_arrays(arrays, count):
    """What was changed, and a well-formed .npz in which one array is gone or has another shape, type or entry."""
    rng = random.Random(0)
    for _ in range(count):
        name = rng.choice(sorted(arrays))
        array = np.asarray(arrays[name])
        changed = array.copy()
        if array.size and array.dtype.kind in "iuf":
            floats = array.dtype.kind == "f"
            huge = min(1e308, float(np.finfo(array.dtype).max)) if floats else np.iinfo(array.dtype).max
            odd = (np.nan, np.inf, huge, -huge, 5e-324, 0, -1) if floats else (0, 1, huge)
            changed.flat[rng.randrange(array.size)] = rng.choice(odd)
        others = [array[None], array.ravel()[:0], array.ravel()[1:], np.zeros_like(array), np.array(3), None]
        others += [np.ones(array.shape, kind) for kind in ("U2", "c16", "M8[s]", "f2", "i1", ">f8", "?", "i4,f8", "O")]
        new = changed if rng.random() < 0.4 else rng.choice(others)
        yield (name, new), packed({key: each for key, each in {**arrays, name: new}.items() if each is not None})


def packed(arrays, save=np.savez):
    stream = io.BytesIO()
    save(stream, **arrays)
    return stream.getvalue()
