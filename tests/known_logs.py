"""Small logs whose values are known, and a plain way to look at a `Log`."""

from functools import cache

import numpy as np
import pandas as pd

from untriad.logs import Chunk


def whole(log):
    return Chunk(*(None if parts[0] is None else np.concatenate(parts) for parts in zip(*log.chunks(), strict=True)))


def transitions(log):
    """Each row's state, action, reward, next state (None: ended) and episode, in the user's own values."""

    def state(row):
        values = [x if c.labels is None else c.labels[int(x)] for c, x in zip(log.schema.columns, row, strict=True)]
        return values[0] if len(values) == 1 else tuple(values)

    return [
        (state(s), log.actions[a], r, None if ended else state(after), episode)
        for c in log.chunks(rows=64)
        for s, a, r, after, ended, episode in zip(*c[:5], c.episode, strict=True)
    ]


@cache
def corridor(episodes=3000, limit=12, seed=0):
    """Six cells from 0 to a goal that pays 1, under uniform actions. The frame is shared: do not write to it."""
    random, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        cell = 0
        for t in range(limit):
            action = int(random.integers(2))
            after = cell + 1 if random.random() < (0.3, 0.8)[action] else max(cell - 1, 0)
            ended = after == 5
            rows.append((episode, t, cell, action, float(ended), after, ended, not ended and t == limit - 1))
            if (cell := after) == 5:
                break
    return pd.DataFrame(rows, columns=["e", "t", "s", "a", "r", "n", "ended", "cut"])


def _corridor_value():
    moves = np.zeros((5, 6))
    for cell in range(5):
        moves[cell, cell + 1], moves[cell, max(cell - 1, 0)] = 0.55, 0.45
    return np.linalg.solve(np.eye(5) - 0.95 * moves[:, :5], moves[:, 5])[0]


CORRIDOR = _corridor_value()  # at a discount of 0.95


def expected(steps, next_states=True):
    """What `transitions` should give for a corridor. Without next states, every row at the time limit goes."""
    kept = steps if next_states else steps[steps.t < steps.t[steps.cut].max()]
    return [(x.s, x.a, x.r, None if x.ended else x.n, x.e) for x in kept.itertuples()]


def plain(steps):
    names = {"e": "episode", "s": "state", "a": "action", "r": "reward", "n": "next_state"}
    return steps.drop(columns="t").rename(columns=names | {"ended": "terminated", "cut": "truncated"})


def saved(frame, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, index=False, **options)
    return path
