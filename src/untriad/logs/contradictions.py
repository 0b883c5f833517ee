"""Episode boundaries that the states contradict: padding after an end flag, and resets that were logged as steps."""

import numpy as np

from untriad._base.arrays import Flags
from untriad.logs.linking import Marks
from untriad.logs.log import Store, counted, fingerprints
from untriad.logs.rows import Rows

_CHANCE = 1e-4  # below which a pattern is no accident
_NEARLY_ALL = 0.9
_FEW = 50  # episodes, which are enough to rule a pattern out
_SAMPLE = 2000  # ordinary rows, to compare with


def without_padding(rows: Rows, store: Store, marks: Marks) -> tuple[Store, Marks]:
    """With no episode column, an end flag that stays on makes an episode of each row that follows the first."""
    if rows.flags.boundary.any() or marks.scattered(rows):
        return store, marks
    for role in ("terminated", "truncated"):
        if role in rows.cells:
            store, marks = _unpadded(rows, store, marks, role)
    if "terminated" in rows.cells and _mostly_on(rows, store, marks):
        rows.warnings.append(
            f"{rows.cells['terminated'][0].field.name!r} is set in most rows, though the episodes seem to go on. If it "
            "stays on, or means that an episode goes on, mend it or name another column with --terminated."
        )
    return store, marks


def _mostly_on(rows: Rows, store: Store, marks: Marks) -> bool:
    """Whether the end flag is never cleared once it is set, or the next states run on through it."""
    flagged = np.flatnonzero(marks.terminated[:-1])
    if len(flagged) < max(_FEW, len(marks.last) // 2) or marks.terminated.all():
        return False
    if marks.terminated[flagged[0] :].all():
        return True
    some = flagged[:_SAMPLE]
    after, following = fingerprints(store.pick("next_states", some)), fingerprints(store.pick("states", some + 1))
    return "next_state" in rows.cells and _beyond_chance(after == following, after == following[::-1])


def _unpadded(rows: Rows, store: Store, marks: Marks, role: str) -> tuple[Store, Marks]:
    ends, lengths = marks.episodes()
    ended = getattr(marks, role)[ends]
    single = ended & (lengths == 1)
    follows = single[1:][(ended & ~single)[:-1]]  # for each longer episode that ended, whether a single comes next
    if len(follows) < 2 or follows.mean() < _NEARLY_ALL:
        return store, marks
    suspects = ends[1:][single[1:] & ended[:-1]]
    states = fingerprints(store.pick("states", suspects))
    foreign = ~np.isin(states, fingerprints(store.pick("states", (ends - lengths + 1)[lengths > 1])))
    frozen = np.any([states == fingerprints(store.pick(name, suspects - 1)) for name in ("states", "next_states")], 0)
    opening = f"{rows.cells[role][0].field.name!r} seems to stay on after an episode's end"
    if 2 * np.count_nonzero(foreign & frozen) > len(suspects):
        rows.warnings.append(
            f"{opening}, in a state that no longer moves. Such rows are taken as padding, and left out: "
            f"{counted(foreign.sum(), 'row')}. If they are episodes of one step, name their column with --episode."
        )
        return _without(store, marks, suspects[foreign])
    # True episodes do not depend on how the one before stopped.
    if any(_rarer(single[1:][after[:-1]], follows) for after in (single, ~ended)):
        rows.warnings.append(
            f"{opening}, which makes an episode of one step of {counted(len(suspects), 'row')}. If they are padding, "
            "remove them, or name the column of episodes with --episode."
        )
    return store, marks


def _rarer(these: Flags, those: Flags) -> bool:
    """Whether true is rarer in `these` than in `those`, by four standard errors."""
    if not len(these):
        return False
    share = np.append(these, those).mean()
    return bool(those.mean() - these.mean() > 4 * np.sqrt(share * (1 - share) * (1 / len(these) + 1 / len(those))))


def _without(store: Store, marks: Marks, places: np.ndarray) -> tuple[Store, Marks]:
    kept, source, smaller, start = np.ones(store.n_rows, bool), marks.source.copy(), Store(), 0
    kept[places] = False
    source[marks.source] = kept
    for block in store.blocks():
        chosen = kept[start : (start := start + len(block["actions"]))]
        smaller.append({name: array[chosen] for name, array in block.items()})
    return smaller, Marks(**{name: flag[kept] for name, flag in vars(marks).items() if name != "source"}, source=source)


def without_reset_steps(rows: Rows, store: Store, marks: Marks) -> tuple[Store, Marks]:
    """Gymnasium's vector environments spend a step on each reset: from the final state to a start, for no reward."""
    flagged = np.flatnonzero((marks.terminated | marks.truncated)[:-1] & ~marks.last[1:]) + 1
    if "next_state" not in rows.cells or len(flagged) < 2:
        return store, marks
    some = flagged[:_FEW]
    finals, states = fingerprints(store.pick("next_states", some - 1)), fingerprints(store.pick("states", some))
    if (finals != states).any() or store.pick("rewards", flagged).any():
        return store, marks
    # It may instead be the next state that was reset. The log's very first row is a true start, and tells.
    first = np.arange(1)
    start, after = fingerprints(store.pick("states", first)), fingerprints(store.pick("next_states", some))
    if not store.pick("rewards", first).any() and not (after == start).mean() > _NEARLY_ALL > (states == start).mean():
        return store, marks
    rows.warnings.append(
        f"After each end flag, a row without reward leads from that {rows.cells['next_state'][0].field.name!r} to a "
        f"start, as when an environment resets itself. Such rows are left out: {counted(len(flagged), 'row')}."
    )
    return _without(store, marks, flagged)


def distrust_resets(rows: Rows, store: Store, marks: Marks) -> None:
    """An environment that resets itself logs the next episode's start as the next state of a cut-off row."""
    cut = np.flatnonzero(marks.truncated[:-1] & marks.known[:-1])[:_SAMPLE]
    if "next_state" not in rows.cells or len(cut) < 2 or 2 * np.count_nonzero(marks.last) > len(marks.last):
        return
    ends, lengths = marks.episodes()
    starts = fingerprints(store.pick("states", ends - lengths + 1))
    after = fingerprints(store.pick("next_states", cut))
    if (leads := np.isin(after, starts)).mean() < _NEARLY_ALL:
        return
    ordinary = np.flatnonzero(~marks.last[: cut[-1]])
    ordinary = ordinary[np.random.default_rng(0).permutation(len(ordinary))[:_SAMPLE]]
    ordinary.sort()
    usual = np.isin(fingerprints(store.pick("next_states", ordinary)), starts)
    # Where episodes start anywhere, it is the very state of the next row that tells.
    episode = np.searchsorted(ends, cut)
    joins, by_chance = after == starts[episode + 1], after == starts[episode - 1]
    if not (_beyond_chance(leads, usual) or _beyond_chance(joins, by_chance)):
        return
    opening = (
        f"Where episodes are cut off, {rows.cells['next_state'][0].field.name!r} is a start state, as when an "
        "environment resets itself"
    )
    # A state that holds the time may truly wrap round, and then only these rows show that step.
    last, others = store.pick("states", cut), store.pick("states", ordinary)
    if any((mine == mine[0]).all() and mine[0] not in theirs for mine, theirs in zip(last.T, others.T, strict=True)):
        rows.warnings.append(f"{opening}. If it is not what truly followed, give --next-state none.")
    else:
        rows.warnings.append(f"{opening}. It is not trusted, so those rows are left out.")
        marks.known[marks.truncated] = False


def _beyond_chance(seen: Flags, usual: Flags) -> bool:
    """Whether nearly all of `seen` are true, which is unlikely if they are true as often as `usual` are."""
    return seen.mean() >= _NEARLY_ALL and unlikely(seen.sum(), len(seen), (usual.sum() + 1) / (len(usual) + 2))


def unlikely(hits: int, trials: int, chance: float) -> bool:
    """Whether so many hits are too many for `chance` in each trial, by Chernoff's bound."""
    share = hits / trials
    misses = (trials - hits) * np.log((1 - share) / (1 - chance)) if hits < trials else 0.0
    return bool(share > chance and hits * np.log(share / chance) + misses > -np.log(_CHANCE))
