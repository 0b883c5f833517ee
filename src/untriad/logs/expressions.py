"""The SQL that reads each role's fields, and the faults that a row can have."""

from typing import NamedTuple

from untriad.logs.amounts import as_amounts, as_choices, as_state
from untriad.logs.cells import GAPS, Cells, absent, chosen_gap, refuse_words
from untriad.logs.roles import FLAGS, inverted, logarithmic
from untriad.logs.tables import Table


class Fault(NamedTuple):
    condition: str  # on the table `steps`
    column: str
    complaint: str


class Expressions:
    """`sql` has role_i for the ith field of each role, and `idle`, which is true where a row holds only a state.

    The kind of a state's column or of the action is text, integer (ids) or number. `cells` is brought up to date.
    """

    def __init__(self, table: Table, cells: dict[str, list[Cells]]) -> None:
        self.table, self.cells = table, cells
        self.sql: dict[str, str] = {}
        self.state_kinds = [self._state(i) for i in range(len(cells.get("state", ())))]
        self.action_kind = self._decision()
        self._flags()
        self._policies()
        self._keys()

    def _state(self, i: int) -> str:
        roles = [role for role in ("state", "next_state") if role in self.cells]
        kind, pair = as_state(self.table, [self.cells[role][i] for role in roles], len(self.cells["state"]) == 1)
        for role, cells in zip(roles, pair, strict=True):
            self.cells[role][i], self.sql[f"{role}_{i}"] = cells, getattr(cells, kind)
        return kind

    def _decision(self) -> str:
        table = self.table
        (reward,) = self.cells["reward"] = as_amounts(table, self.cells["reward"])
        if reward.numbers or reward.words > reward.flags:  # true and false count, but not among numbers
            refuse_words(table, reward, reward.number if reward.numbers else reward.flag)
        kind, action = as_choices(table, self.cells["action"][0])
        if kind != "text" and not action.full and not action.field.typed:
            chosen = f"{chosen_gap(action.field)} AND NOT {absent(reward.field)}"  # "none", beside the doses 5 and 10
            if table.one(f"SELECT 1 FROM source WHERE {chosen} LIMIT 1"):
                kind = "text"
        self.cells["action"] = [action]
        self.sql |= {"action_0": getattr(action, kind), "reward_0": reward.flag}
        # "none" can be a real action, whose reward can be 0.
        nothing = f"CASE WHEN {reward.flag} IS NULL THEN {absent(action.field)} ELSE {reward.flag} = 0 AND "
        self.sql["idle"] = "false" if action.full else f"{nothing}{self.sql['action_0']} IS NULL END"
        return kind

    def _flags(self) -> None:
        for role in FLAGS:
            for i, cells in enumerate(self.cells.get(role, ())):
                if cells.numerals:
                    (cells,) = as_amounts(self.table, [cells])
                if cells.words > cells.flags:
                    refuse_words(self.table, cells, cells.flag, "true or false")
                value = f"1 - {cells.flag}" if role == "terminated" and inverted(cells.field) else cells.flag
                self.sql[f"{role}_{i}"] = f"TRY_CAST({value} AS FLOAT)"

    def _policies(self) -> None:
        """The policy to evaluate, and the propensities of the logged one."""
        policy = self.cells.get("policy_column", [])
        for i, cells in enumerate(policy):
            if len(policy) == 1 and self.action_kind == "text":
                self.sql["policy_column_0"] = cells.text
                continue
            (cells,) = as_amounts(self.table, [cells])
            refuse_words(self.table, cells, wanted="a number" if len(policy) > 1 else "an action of the log")
            self.sql[f"policy_column_{i}"] = cells.number
        for i, cells in enumerate(self.cells.get("propensity", ())):
            if logarithmic(cells.field):  # `least` would turn a gap into 1
                self.sql[f"propensity_{i}"] = f"exp(least({cells.number}, 1)) + 0 * {cells.number}"
            else:
                self.sql[f"propensity_{i}"] = cells.number

    def _keys(self) -> None:
        for cells in self.cells.get("episode", ()):
            kind, cells = as_choices(self.table, cells)
            self.sql["episode_0"] = cells.integer if kind == "integer" else cells.text
        for cells in self.cells.get("time", ()):
            if cells.field.type.startswith(("TIMESTAMP", "DATE", "INTERVAL")):
                self.sql["time_0"] = f"epoch_us({cells.field.sql})"
                continue
            if cells.numerals == cells.words:
                (cells,) = self.cells["time"] = as_amounts(self.table, [cells])
            if cells.numbers > cells.words:
                self.sql["time_0"] = cells.integer if cells.whole else cells.number
            else:
                self.sql["time_0"] = f"CASE WHEN lower({cells.text}) NOT IN {GAPS} THEN {cells.text} END"

    def faults(self) -> list[Fault]:
        faults = []
        for role, group in self.cells.items():
            for i, cells in enumerate(group):
                name, column, what = f"{role}_{i}", cells.field.name, role.removesuffix("_column")
                if role in FLAGS and not (cells.proof and "BOOLEAN" in cells.parsed):
                    faults.append(Fault(f"{name} NOT IN (0, 1)", column, "it must be true or false, or 1 or 0."))
                if cells.proof:
                    continue
                if role == "episode":
                    faults.append(Fault(f"{name} IS NULL", column, "the episode is missing."))
                elif role in ("action", "reward", "mask", "policy_column"):
                    faults.append(Fault(f"{name} IS NULL AND NOT idle", column, f"the {what} is missing."))
                if role in ("state", "next_state", "reward") and not cells.whole and self.sql[name] != cells.text:
                    faults.append(Fault(f"isinf({name})", column, "the number is infinite."))
        return faults
