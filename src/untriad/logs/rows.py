"""The rows of a log's table, checked, put in order and read as blocks of numbers."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import numpy as np

from untriad._base.errors import InputError
from untriad.features import Column, Schema
from untriad.logs.amounts import as_amounts
from untriad.logs.cells import Cells, survey
from untriad.logs.expressions import Expressions
from untriad.logs.flags import close_rlds_episodes, read_flags
from untriad.logs.log import block_rows
from untriad.logs.ordering import Ordering
from untriad.logs.roles import logarithmic, option, spread_roles
from untriad.logs.sniffing import sniff
from untriad.logs.tables import Field, Table

MAX_ACTIONS = 4096
MAX_LABELS = 1_000_000
_ROUNDING = 0.011  # as in 0.33, 0.33, 0.33
_AMOUNT = re.compile(r"\W*\d[\d.,]* ?\D{1,12}$")  # with a unit, as in 12.5 kg
_IN_BLOCKS = ("state", "next_state", "action", "reward", "mask", "next_mask", "policy_column", "propensity")


class Rows:
    """The table `steps`, with a column role_i for the ith field of each role. `cells` has the roles that are used."""

    def __init__(
        self, table: Table, roles: dict[str, list[Field]], named: Collection[str], date_order: str | None
    ) -> None:
        self.table, self.warnings = table, table.origin.warnings
        self._labels: dict[str, np.ndarray] = {}  # of the columns that hold whole-number ids
        self._codes: dict[str, str] = {}  # SQL for the columns that hold text
        self.cells: dict[str, list[Cells]] = {}
        self._named_propensity = "propensity" in named
        fields = spread_roles(table, {role: given for role, given in roles.items() if role != "propensity"})
        with self._optional_propensities():
            for field in roles.get("propensity", ()):
                fields["propensity"] = table.spread(field)
        sniffed, warned = sniff(table, fields), len(self.warnings)
        try:
            expressions = self._load(fields, sniffed)
        except (duckdb.InvalidInputException, InputError):
            if not sniffed:
                raise
            del self.warnings[warned:]
            expressions = self._load(fields, {})  # the first rows misled, or the fault needs its exact name
        close_rlds_episodes(table, self.cells)
        self._check(expressions)
        self.flags = read_flags(table, self.cells, Ordering(table, self.cells, "time" in named, date_order).boundary)
        self.count = len(self.flags.idle)
        columns = [self._column(i, kind) for i, kind in enumerate(expressions.state_kinds)]
        self.schema = Schema(tuple(columns) or (Column("state", (0,)),))
        self.actions = self._find_actions(expressions.action_kind)
        with self._optional_propensities():
            self._check_propensities()

    def _load(self, fields: dict[str, list[Field]], sniffed: dict[tuple[str, int], Cells]) -> Expressions:
        """Make `steps`, or raise at a row that is unlike those that were sniffed."""
        rest = {(role, i): f for role, parts in fields.items() for i, f in enumerate(parts) if (role, i) not in sniffed}
        found = sniffed | dict(zip(rest, survey(self.table, list(rest.values())), strict=True))
        self.cells = {role: [found[role, i] for i in range(len(parts))] for role, parts in fields.items()}
        with self._optional_propensities():
            for i, cells in enumerate(self.cells.get("propensity", ())):
                (self.cells["propensity"][i],) = as_amounts(self.table, [cells])
        expressions = Expressions(self.table, self.cells)
        proved = [cells for cells in sniffed.values() if cells.proof]
        parsed = ", ".join(("*", *(cells.parsed for cells in proved)))
        proof = " AND ".join(("true", *(cells.proof for cells in proved)))
        place = f"CASE WHEN {proof} THEN place::UINTEGER ELSE error('a row is unlike the first ones') END"
        # Single precision stays so, which halves what a large log spills.
        singles = {c.number: c.field.sql for c in found.values() if c.field.type == "FLOAT" and c.full}
        selected = ", ".join(f"{singles.get(sql, sql)} AS {name}" for name, sql in expressions.sql.items())
        filled = " OR ".join(f"{name} IS NOT NULL" for name in expressions.sql if name != "idle")
        # A sniffed column must be checked in every row, and leaves none empty.
        filled = "true" if proved or self.cells["reward"][0].full else filled
        self.table.all(
            f"CREATE TABLE steps AS FROM (SELECT {place} AS place, {selected} FROM (SELECT {parsed} FROM source)) "
            f"WHERE {filled}"
        )
        return expressions

    def _check(self, expressions: Expressions) -> None:
        faults, states = expressions.faults(), self.cells.get("state", ())
        firsts = "".join(f", min(CASE WHEN {fault.condition} THEN place END)" for fault in faults)
        acted, *places = self.table.one(f"SELECT count_if(NOT idle){firsts} FROM steps")
        if not acted:
            raise InputError(f"{self.table.name} is empty: no row has an action and a reward.")
        if failed := [(place, i) for i, place in enumerate(places) if place is not None]:
            place, i = min(failed)
            raise self.table.error(place, *faults[i][1:])
        empty = [cells.field.name for cells in states if not cells.numbers + cells.words]
        if empty and len(empty) == len(states):
            raise self.table.error(1, empty[0], "the state is missing, in this row and in every other.")
        if empty:
            self.warnings.append(f"{empty[0]!r} is a column of the state, but is empty in every row.")

    @contextmanager
    def _optional_propensities(self) -> Iterator[None]:
        """A column that only has a usual name may be something else, and is then left out."""
        try:
            yield
        except InputError as error:
            if self._named_propensity:
                raise
            cause = str(error).removeprefix(self.table.name).lstrip(",: ")
            self.table.origin.notes.append(f"Not used as propensities: {cause}")
            self.cells.pop("propensity", None)

    def _check_propensities(self) -> None:
        """They are the logged action's, or a list with one for each action."""
        group = self.cells.get("propensity", [])
        if len(group) > 1:
            if len(group) != len(self.actions):
                raise InputError(
                    f"{self.table.name}: {group[0].field.name!r} starts a list of {len(group)} propensities, but the "
                    f"log has {len(self.actions)} actions."
                )
            listed = ", ".join(f"propensity_{i}" for i in range(len(group)))
            chosen = f"[{listed}][list_position(?, action_0)]"
            self.table.connection.execute(f"UPDATE steps SET propensity_0 = {chosen}", [list(self.actions)])
            del group[1:]
        for cells in group:
            valid = "propensity_0 > 0 AND propensity_0 <= 1 + 1e-6"  # single precision may round up
            if row := self.table.one(f"SELECT min(place) FROM steps WHERE NOT idle AND ({valid}) IS NOT true")[0]:
                wanted = "a log-probability, of at most 0" if logarithmic(cells.field) else "a probability in (0, 1]"
                self.table.refuse(cells.field, f"place = {row}", f"{{}} is not {wanted}.")

    def _distinct(self, names: list[str], limit: int, where: str = "true") -> np.ndarray:
        """Up to `limit` + 1 values, sorted."""
        union = " UNION ALL ".join(f"SELECT DISTINCT {name} AS v FROM steps WHERE {where}" for name in names)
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
        roles = [role for role in ("state", "next_state") if role in self.cells]
        gaps = [self._gap(role, i) for role in roles if not self.cells[role][i].full]
        has_gaps = bool(gaps and self.table.one(f"FROM steps WHERE {' OR '.join(gaps)} LIMIT 1"))
        if kind == "number":
            return Column(name, gaps=has_gaps)
        names = [f"{role}_{i}" for role in roles]
        labels = self._distinct(names, MAX_LABELS)
        # Whole numbers that hardly ever repeat are amounts: nothing could be learned about them as ids.
        scarce = len(labels) > min(MAX_LABELS, max(1000, self.count // 2))
        if kind == "integer" and scarce:
            return Column(name, gaps=has_gaps)
        if len(labels) > MAX_LABELS:
            raise InputError(
                f"{self.table.name}: {name!r} has more than {MAX_LABELS:,} categories, which is the limit."
            )
        if kind == "text" and len(labels) > max(50, self.count // 4) and all(map(_AMOUNT.match, labels[:50])):
            self.warnings.append(
                f"{name!r} has {len(labels):,} different texts, such as {labels[0]!r:.40}, and each counts as a label. "
                "If they are amounts, write them as plain numbers."
            )
        return Column(name, (*self._encode(names, labels), *[None] * has_gaps))

    def _gap(self, role: str, i: int) -> str:
        """SQL for a gap in this field. A next state or a closing row with nothing in it is no state at all."""
        some = " OR ".join(f"{role}_{j} IS NOT NULL" for j in range(len(self.cells[role])))
        if role == "state":
            return f"(state_{i} IS NULL AND ({some} OR NOT idle))"
        going = " AND terminated_0 IS DISTINCT FROM 1" if "terminated" in self.cells else ""
        return f"(next_state_{i} IS NULL AND ({some}){going})"

    def has_blank_states(self) -> bool:
        """Whether some decision was taken in a state that is all gaps."""
        states = self.cells.get("state", ())
        if "next_state" not in self.cells or any(cells.full for cells in states):
            return False
        blank = " AND ".join(f"state_{i} IS NULL" for i in range(len(states)))
        return bool(self.table.one(f"FROM steps WHERE {blank} AND NOT idle LIMIT 1"))

    def times(self) -> np.ndarray:
        return np.ma.getdata(self.table.connection.execute("SELECT time_0 FROM steps").fetchnumpy()["time_0"])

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
        found, (cells,) = self._encode(names, labels), self.cells["action"]
        # Digits in a text file are numbers, but other sources have types, and there "1" was meant as text.
        worded = kind == "integer" and not (cells.field.typed or cells.points or self.table.origin.separator)
        return tuple(map(str, found)) if worded and cells.full and "DOUBLE" not in cells.parsed else found

    def blocks(self) -> Iterator[tuple[dict[str, np.ndarray], bool]]:
        """Arrays by role, with NaN for what is missing; and whether the last row is only a look at the next block."""
        widths = {role: len(self.cells[role]) for role in _IN_BLOCKS if role in self.cells}
        names = [f"{role}_{i}" for role, width in widths.items() for i in range(width)]
        selected = ", ".join(f"{self._codes.get(name, name)} AS {name}" for name in names)
        size = block_rows(len(names) + 3 + ("policy_column" in self.cells) * len(self.actions))
        for start in range(0, self.count, size):
            query = f"SELECT place, {selected} FROM steps WHERE rowid BETWEEN {start} AND {start + size}"
            found = self.table.connection.execute(query).fetchnumpy()
            block = {name: flag[start : start + size + 1] for name, flag in vars(self.flags).items()}
            block["place"] = np.asarray(found["place"])
            for role, width in widths.items():
                columns = [self._numbers(f"{role}_{i}", found) for i in range(width)]
                block[role] = np.column_stack(columns) if width > 1 else columns[0][:, None]
            block.setdefault("state", np.zeros((len(block["place"]), 1)))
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
