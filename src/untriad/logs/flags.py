"""The flags that part a log into episodes, as each library means them."""

from dataclasses import dataclass

import numpy as np

from untriad._base.arrays import Flags
from untriad.logs.cells import Cells
from untriad.logs.log import counted
from untriad.logs.roles import is_named, may_include_timeouts, overrules_done
from untriad.logs.tables import Table

_NEARLY_ALL = 0.9
_BEYOND_CHANCE = 10  # episodes that end at the very step of their time limit


@dataclass
class RowFlags:
    """For each row of `steps`. At a byte each, these stay in memory."""

    idle: Flags  # it holds no decision, only a state
    boundary: Flags  # a column says that it starts an episode
    terminated: Flags
    truncated: Flags


def close_rlds_episodes(table: Table, cells: dict[str, list[Cells]]) -> None:
    """The last step of an RLDS episode holds only a state; its action and reward are fillers."""
    if "last" not in cells or not is_named(cells["last"][0].field, "is_last") or "next_state" in cells:
        return
    if not table.one("FROM steps WHERE last_0 = 1 AND reward_0 <> 0 LIMIT 1"):
        table.all("UPDATE steps SET idle = true WHERE last_0 = 1")
    elif "first" in cells:
        table.origin.warnings.append(
            f"The rows that {cells['last'][0].field.name!r} flags have rewards, so they count as decisions. In RLDS "
            "they hold only a final state; if that is so here, set their rewards to 0."
        )


def read_flags(table: Table, cells: dict[str, list[Cells]], boundary: str) -> RowFlags:
    """From `steps`, in order. `boundary` is SQL for the starts that the episode or time column shows."""
    roles = [role for role in ("terminated", "truncated", "first", "last") if role in cells]
    selected = "".join(f", coalesce({role}_0 = 1, false) AS {role}" for role in roles)
    found = table.connection.execute(f"SELECT idle, {boundary} AS boundary{selected} FROM steps").fetchnumpy()
    idle = np.array(found["idle"])
    flags = RowFlags(idle, *(np.array(found.get(key, idle & False)) for key in ("boundary", "terminated", "truncated")))
    if "episode" not in cells:
        flags.boundary |= found.get("first", False)
        if "last" in found:
            flags.boundary[1:] |= found["last"][:-1] & ~idle[1:]
    names = {role: cells[role][0].field.name for role in roles}
    if flags.boundary.any() or "episode" in cells:
        for role in names.keys() & {"terminated", "truncated"}:
            _release(flags, getattr(flags, role), names[role], role == "terminated", table.origin.warnings)
    if (flags.idle != found["idle"]).any():
        table.connection.register("padding", {"row": np.flatnonzero(flags.idle)})
        table.all("UPDATE steps SET idle = true WHERE rowid IN (FROM padding)")
    if "terminated" in cells and "truncated" in cells:
        _reconcile(flags, cells, table.origin.warnings, table.origin.notes)
    return flags


def _release(flags: RowFlags, flag: Flags, name: str, may_be_bandit: bool, warnings: list[str]) -> None:
    """Mend a flag that stays on to the end of each episode in which it is set."""
    inside = ~flags.boundary[1:] & ~flags.idle[1:] & ~flags.idle[:-1]  # two decisions of one episode
    stays = flag[:-1] & inside
    if not stays.any() or (stays & ~flag[1:]).any() or (may_be_bandit and flag[~flags.idle].all()):
        return
    if (inside & flag[1:] & ~flag[:-1]).any():
        flags.idle[1:] |= stays
        warnings.append(
            f"{name!r} stays on after an episode's end. What follows the first flag is taken as padding, and left "
            f"out: {counted(stays.sum(), 'row')}."
        )
    else:
        flag[:-1] &= ~stays
        warnings.append(
            f"{name!r} is the same in every row of an episode, so it is taken to say how the episode's last row ends."
        )


def _reconcile(flags: RowFlags, cells: dict[str, list[Cells]], warnings: list[str], notes: list[str]) -> None:
    """Gym sets `done` at a time limit too. Gymnasium sets both its flags only if the task ends at that very step."""
    both = flags.terminated & flags.truncated
    if not (count := np.count_nonzero(both)):
        return
    ended, cut = cells["terminated"][0].field, cells["truncated"][0].field
    always = count >= _NEARLY_ALL * np.count_nonzero(flags.truncated)
    line = f"{ended.name!r} and {cut.name!r} are both set in {counted(count, 'row')}"
    if may_include_timeouts(ended):
        if always or overrules_done(cut):
            flags.terminated &= ~both
            notes.append(f"{line}, where the episode was cut off.")
    elif always and count >= _BEYOND_CHANCE:
        if count < np.count_nonzero(flags.terminated) or overrules_done(cut):
            flags.terminated &= ~both
            warnings.append(f"{line}, which are taken as cut off. If the task ends there, give --truncated none.")
        else:
            warnings.append(f"{line}, which are taken as ended. If a time limit cut them off, give --terminated none.")
