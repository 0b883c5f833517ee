"""The rows of a log's table, checked, put in order and read as blocks of numbers."""

import unicodedata
from collections.abc import Collection, Iterator
from typing import Any

import duckdb
import numpy as np

from untriad._base.errors import InputError
from untriad.features import Column, Schema
from untriad.logs.cells import Cells, absent, flag, long_ids, survey
from untriad.logs.log import block_rows
from untriad.logs.ordering import put_in_order
from untriad.logs.presuming import FLAGS, presume
from untriad.logs.roles import inverted, logarithmic, option
from untriad.logs.tables import MAX_COLUMNS, Field, Table

MAX_ACTIONS = 4096
MAX_LABELS = 1_000_000
_ROUNDING = 0.011  # as in 0.33, 0.33, 0.33


class Rows:
    """The table `steps`, with a column role_i for the ith field of each role."""

    def __init__(self, table: Table, roles: dict[str, list[Field]], named: Collection[str]) -> None:
        self.table = table
        self.notes: list[str] = []
        if "propensity" in roles and "propensity" not in named and roles["propensity"][0].type.endswith("]"):
            self.notes.append(f"Not used as propensities: {roles.pop('propensity')[0].name!r} holds lists.")
        fields = {role: [part for field in given for part in table.spread(field)] for role, given in roles.items()}
        self._check_widths(roles, fields)
        presumed = presume(table, fields)
        try:
            kinds, action_kind = self._load(fields, presumed)
        except (duckdb.InvalidInputException, InputError):
            if not presumed:
                raise
            kinds, action_kind = self._load(fields, {})  # the first rows misled, or the fault needs its exact name
        self.count, acted = table.one("SELECT count(*), count_if(NOT idle) FROM steps")
        if not acted:
            raise InputError(f"{table.name} is empty: no row has an action and a reward.")
        self._check_cells()
        if "propensity" in roles:
            try:
                self._check_propensities()
            except InputError as error:
                if "propensity" in named:
                    raise
                self.notes.append(f"Not used as propensities: {str(error).removeprefix(f'{table.name}, ')}")
                del roles["propensity"], self.cells["propensity"], self._readings["propensity_0"]
        columns = [self._column(i, kind) for i, kind in enumerate(kinds)]
        self.schema = Schema(tuple(columns) or (Column("state", (0,)),))
        self.actions = self._find_actions(action_kind)
        self.boundary = put_in_order(table, self.cells, self.warnings)

    def _load(self, fields: dict[str, list[Field]], presumed: dict[tuple[str, int], Cells]) -> tuple[list[str], str]:
        """Make `steps`, or raise at a row that is not as presumed. Gives the kinds of the states and the action."""
        rest = {
            (role, i): f for role, parts in fields.items() for i, f in enumerate(parts) if (role, i) not in presumed
        }
        found = presumed | dict(zip(rest, survey(self.table, list(rest.values())), strict=True))
        self.cells = {role: [found[role, i] for i in range(len(parts))] for role, parts in fields.items()}
        self.warnings: list[str] = []
        self._readings: dict[str, str] = {}
        self._labels: dict[str, np.ndarray] = {}  # of the columns that hold whole-number ids
        self._codes: dict[str, str] = {}  # SQL for the columns that hold text
        kinds = self._read_states(), self._read_decisions()

        parsed = ", ".join(("*", *(cells.parsed for cells in presumed.values())))
        proof = " AND ".join(("true", *(cells.proof for cells in presumed.values())))
        place = f"CASE WHEN {proof} THEN place::UINTEGER ELSE error('a row is unlike the first ones') END"
        # Single precision stays so, which halves what a large log spills.
        singles = {c.number: c.field.sql for c in found.values() if c.field.type == "FLOAT" and c.full}
        selected = ", ".join(f"{singles.get(sql, sql)} AS {name}" for name, sql in self._readings.items())
        filled = " OR ".join(f"{name} IS NOT NULL" for name in self._readings if name != "idle")
        # A presumed column must be checked in every row, and leaves none empty.
        filled = "true" if presumed or self.cells["reward"][0].full else filled
        self.table.connection.execute(
            f"CREATE TABLE steps AS FROM (SELECT {place} AS place, {selected} FROM (SELECT {parsed} FROM source)) "
            f"WHERE {filled}"
        )
        return kinds

    def _check_widths(self, roles: dict[str, list[Field]], fields: dict[str, list[Field]]) -> None:
        name = self.table.name
        for role in ("action", "reward", "episode", "time", "terminated", "truncated", "propensity"):
            if len(fields.get(role, ())) > 1:
                raise InputError(f"{name}: the {role} must be one value, but {roles[role][0].name!r} holds several.")
        for role in ("state", "mask"):
            own, following = fields.get(role, ()), fields.get(f"next_{role}", ())
            if len(own) > MAX_COLUMNS:
                raise InputError(f"{name}: the {role} has {len(own):,} entries; the limit is {MAX_COLUMNS:,}.")
            if own and following and len(own) != len(following):
                raise InputError(
                    f"{name}: the {role} has {len(own)} entries, but the next {role} has {len(following)}. "
                    f"Name their columns with {option(role)} and {option(f'next_{role}')}."
                )

    def _read_states(self) -> list[str]:
        states, kinds = self.cells.get("state", []), []
        for i in range(len(states)):
            pair = {f"{role}_{i}": self.cells[role][i] for role in ("state", "next_state") if role in self.cells}
            numbers, words = sum(c.numbers for c in pair.values()), sum(c.words for c in pair.values())
            whole = all(cells.whole for cells in pair.values())
            if len(states) == 1 and not whole and any(long_ids(self.table, cells) for cells in pair.values()):
                kind = "text"
            elif not words:
                kind = "integer" if whole and len(states) == 1 else "number"
            else:
                kind = "text"
                # A word among ids names a state, such as "end". Among measurements it is a mistake.
                measured = numbers > words and not whole
                if len(states) > 1:
                    measured |= numbers > 9 * words or words == sum(cells.commas for cells in pair.values())
                for cells in pair.values() if measured else ():
                    self._refuse_words(cells)
                if words == sum(cells.commas for cells in pair.values()):
                    self.warnings.append(
                        f"The states in {states[i].field.name!r} are taken as ids. If their commas mark decimals, "
                        "write them with points."
                    )
            kinds.append(kind)
            self._readings |= {name: getattr(cells, kind) for name, cells in pair.items()}
        return kinds

    def _refuse_words(self, cells: Cells, reading: str | None = None, wanted: str = "a number") -> None:
        if cells.words:
            hint = " Write numbers with a decimal point and no commas." if cells.commas else ""
            condition = f"{reading or cells.number} IS NULL AND NOT {absent(cells.field)}"
            self.table.refuse(cells.field, condition, f"{{}} is not {wanted}.{hint}")

    def _read_decisions(self) -> str:
        (action,), (reward,) = self.cells["action"], self.cells["reward"]
        if reward.numbers or reward.words > reward.flags:  # true and false count, but not among numbers
            self._refuse_words(reward, reward.number if reward.numbers else flag(reward))
        kind = "text" if not action.numeric or long_ids(self.table, action) else "integer" if action.whole else "number"
        self._readings |= {"action_0": getattr(action, kind), "reward_0": flag(reward)}
        # A row that holds only a state. "none" can be a real action, whose reward can be 0.
        nothing = f"CASE WHEN {flag(reward)} IS NULL THEN {absent(action.field)} ELSE {flag(reward)} = 0 AND "
        self._readings["idle"] = "false" if action.full else f"{nothing}{self._readings['action_0']} IS NULL END"
        for role in FLAGS:
            for i, cells in enumerate(self.cells.get(role, ())):
                if cells.words > cells.flags:
                    self._refuse_words(cells, flag(cells), "true or false")
                self._readings[f"{role}_{i}"] = f"TRY_CAST({flag(cells)} AS FLOAT)"
        policy = self.cells.get("policy_column", [])
        for i, cells in enumerate(policy):
            if len(policy) > 1:
                self._refuse_words(cells)
            self._readings[f"policy_column_{i}"] = cells.text if len(policy) == 1 and kind == "text" else cells.number
        if len(policy) == 1 and kind != "text":
            self._refuse_words(policy[0], wanted="an action of the log")
        for cells in self.cells.get("propensity", ()):
            value = cells.number
            self._readings["propensity_0"] = (
                f"exp(least({value}, 1)) + 0 * {value}" if logarithmic(cells.field) else value
            )
        for cells in self.cells.get("episode", ()):
            self._readings["episode_0"] = cells.integer if cells.numeric and cells.whole else cells.text
        for cells in self.cells.get("time", ()):
            if cells.numeric:
                self._readings["time_0"] = cells.integer if cells.whole else cells.number
            else:
                clock = f"epoch_us(TRY_CAST({cells.text} AS TIME))"
                self._readings["time_0"] = f"coalesce(epoch_us(TRY_CAST({cells.text} AS TIMESTAMPTZ)), {clock})"
                wanted = "a number or a time such as 2024-01-31 09:30 (--time none keeps the file's order)"
                self._refuse_words(cells, cells.number if cells.numbers else self._readings["time_0"], wanted)
        return kind

    def _check_cells(self) -> None:
        checks: list[tuple[str, str, str]] = []
        for role, group in self.cells.items():
            for i, cells in enumerate(group):
                if cells.proof and role not in FLAGS:
                    continue
                name, column, what = f"{role}_{i}", cells.field.name, role.removesuffix("_column")
                if role in ("state", "episode"):
                    checks.append((f"{name} IS NULL", column, f"the {what} is missing."))
                elif role in ("action", "reward", "time", "mask", "policy_column"):
                    checks.append((f"{name} IS NULL AND NOT idle", column, f"the {what} is missing."))
                if role in FLAGS:
                    checks.append((f"{name} NOT IN (0, 1)", column, "it must be true or false, or 1 or 0."))
                elif (
                    role in ("state", "next_state", "reward") and not cells.whole and self._readings[name] != cells.text
                ):
                    checks.append((f"isinf({name})", column, "the number is infinite."))
        if not checks:
            return
        places = self.table.one(
            f"SELECT {', '.join(f'min(CASE WHEN {c[0]} THEN place END)' for c in checks)} FROM steps"
        )
        if failed := [(place, i) for i, place in enumerate(places) if place is not None]:
            place, i = min(failed)
            raise self.table.error(place, *checks[i][1:])

    def _check_propensities(self) -> None:
        field = self.cells["propensity"][0].field
        valid = "propensity_0 > 0 AND propensity_0 <= 1 + 1e-6"  # single precision may round up
        if row := self.table.one(f"SELECT min(place) FROM steps WHERE NOT idle AND ({valid}) IS NOT true")[0]:
            wanted = "a log-probability, of at most 0" if logarithmic(field) else "a probability above 0 and at most 1"
            self.table.refuse(field, f"place = {row}", f"{{}} is not {wanted}.")

    def _distinct(self, names: list[str], limit: int, where: str = "true") -> np.ndarray:
        """Up to `limit` + 1 values, sorted."""
        union = " UNION ALL ".join(f"SELECT {name} AS v FROM steps WHERE {where}" for name in names)
        query = f"SELECT DISTINCT v FROM ({union}) WHERE v IS NOT NULL ORDER BY v LIMIT {limit + 1}"
        return np.asarray(self.table.connection.execute(query).fetchnumpy()["v"])

    def _encode(self, names: list[str], labels: np.ndarray) -> tuple[Any, ...]:
        """Have `blocks` give these columns as places in `labels`."""
        if labels.dtype == object:
            self._warn_of_twins(labels)
            kind = f"labels_{names[0]}"
            self.table.connection.execute(
                f"CREATE TYPE {kind} AS ENUM (SELECT unnest(?::VARCHAR[]))", [labels.tolist()]
            )
            for name in names:
                self._codes[name] = (
                    f"coalesce(enum_code(TRY_CAST({name} AS {kind}))::INT, if({name} IS NULL, NULL, -1))"
                )
        else:
            self._labels |= dict.fromkeys(names, labels)
        return tuple(labels.tolist())

    def _warn_of_twins(self, labels: np.ndarray) -> None:
        seen: dict[str, str] = {}
        for label in labels:
            twin = seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
            if twin != label and len(label) > 2:  # codes such as "a" and "A" differ on purpose
                self.warnings.append(f"{twin!r} and {label!r} look alike, but count as different labels.")
                return

    def _column(self, i: int, kind: str) -> Column:
        name = self.cells["state"][i].field.name
        if kind == "number":
            return Column(name, None)
        names = [key for key in (f"state_{i}", f"next_state_{i}") if key in self._readings]
        labels = self._distinct(names, MAX_LABELS)
        # Whole numbers that hardly ever repeat are amounts: nothing could be learned about them as ids.
        if kind == "integer" and len(labels) > min(MAX_LABELS, max(1000, self.count // 2)):
            return Column(name, None)
        if len(labels) > MAX_LABELS:
            raise InputError(
                f"{self.table.name}: {name!r} has more than {MAX_LABELS:,} categories, which is the limit."
            )
        return Column(name, self._encode(names, labels))

    def _find_actions(self, kind: str) -> tuple[Any, ...]:
        labels, column = self._distinct(["action_0"], MAX_ACTIONS, "NOT idle"), self.cells["action"][0].field.name
        if len(labels) > MAX_ACTIONS or (kind == "number" and len(labels) > max(20, self.count // 2)):
            raise InputError(
                f"{self.table.name}: {column!r} has too many different values for a choice among actions (the limit is "
                f"{MAX_ACTIONS:,}). Group a continuous action into a few levels."
            )
        names, listed = ["action_0"], False
        for role in ("mask", "next_mask", "policy_column"):
            width = len(self.cells.get(role, ()))
            if role == "policy_column" and width == 1:
                names.append("policy_column_0")
            elif width and width != len(labels):
                # Numbered actions keep their places in the list, even if one of them was never taken.
                base = int(kind == "integer" and labels[-1] == width)
                if listed or kind != "integer" or labels[0] < base or labels[-1] >= width + base:
                    raise InputError(
                        f"{self.table.name}: {self.cells[role][0].field.name!r} starts a list of {width} entries, but "
                        f"{option(role)} needs one for each of the {len(labels)} actions, in sorted order."
                    )
                labels = np.arange(base, base + width)
            listed |= width > 1
        return self._encode(names, labels)

    def blocks(self) -> Iterator[tuple[dict[str, np.ndarray], bool]]:
        """Arrays by role, with NaN for what is missing; and whether the last row is only a look at the next block."""
        names = [name for name in self._readings if name not in ("time_0", "episode_0")]
        selected = ", ".join(f"{self._codes.get(name, name)} AS {name}" for name in names)
        size = block_rows(len(names) + ("policy_column" in self.cells) * len(self.actions))
        for start in range(0, self.count, size):
            found = self.table.connection.execute(
                f"SELECT place, {selected}, {self.boundary} AS boundary FROM steps "
                f"WHERE rowid BETWEEN {start} AND {start + size}"
            ).fetchnumpy()
            block = {key: np.asarray(found[key]) for key in ("place", "idle", "boundary")}
            for role in self.cells.keys() - {"time", "episode"}:
                columns = [self._numbers(f"{role}_{i}", found) for i in range(len(self.cells[role]))]
                block[role] = np.array(columns).T if len(columns) > 1 else columns[0][:, None]
            block.setdefault("state", np.zeros((len(block["place"]), 1)))
            if "terminated" in block and inverted(self.cells["terminated"][0].field):
                block["terminated"] = 1 - block["terminated"]
            if "policy_column" in block:
                block["policy"] = self._probabilities(block.pop("policy_column"), block)
            yield block, start + size < self.count

    def _numbers(self, name: str, found: dict[str, Any]) -> np.ndarray:
        values, missing = np.ma.getdata(found[name]), np.ma.getmaskarray(found[name])
        if name in self._labels:
            labels = self._labels[name]
            if labels.dtype.kind == "i" and int(labels[-1]) - int(labels[0]) == len(labels) - 1:  # no search is needed
                known = (values >= labels[0]) & (values <= labels[-1]) & (values == np.trunc(values))
                values = np.where(known, values - labels[0], -1)
            else:
                places = np.minimum(np.searchsorted(labels, values), len(labels) - 1)
                values = np.where(labels[places] == values, places, -1)
        return (np.where(missing, np.nan, values) if missing.any() else values).astype(np.float64, copy=False)

    def _probabilities(self, given: np.ndarray, block: dict[str, np.ndarray]) -> np.ndarray:
        field = self.cells["policy_column"][0].field
        if given.shape[1] == 1:
            wrong = given[:, 0] < 0
            complaint = "{} is not an action of the log. Give an action, or a list with a probability for each action."
            given = np.where(given >= 0, given == np.arange(len(self.actions)), np.nan)
        else:
            wrong = (given < 0).any(axis=1) | (abs(given.sum(axis=1) - 1) > _ROUNDING)
            complaint = "the probabilities that start here must not be negative, and must sum to 1."
        if (refused := wrong & ~block["idle"]).any():
            self.table.refuse(field, f"place = {block['place'][refused.argmax()]}", complaint)
        given[wrong] = np.nan
        return given / given.sum(axis=1, keepdims=True)
