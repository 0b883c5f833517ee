"""Which columns of a table play which part in a log."""

import difflib
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from untriad._base.errors import InputError
from untriad.logs.sources.origin import MAX_COLUMNS
from untriad.logs.tables import Field, Table

Names = str | Sequence[str] | None

_STATES = "state states observation observations obs s state_features state_feature"
_MASKS = "mask masks action_mask action_masks possible_actions_mask legal_actions_mask available_actions"
_DONE = "done dones is_done"
_INVERTED = "not_terminal not_terminals not_terminated not_done not_dones nonterminal nonterminals"
_TIMEOUTS = "timeout timeouts timed_out TimeLimit.truncated info.TimeLimit.truncated infos.TimeLimit.truncated"
_LAST = "is_last episode_terminals episode_terminal"
_PROPENSITIES = (
    "propensity propensity_score propensities propensity_scores pscore action_prob action_probability action_probs "
    "action_probabilities behavior_probability behaviour_probability behavior_prob behaviour_prob logging_probability "
    "logging_prob logged_probability prob probability action_logp action_log_prob logp log_prob log_probs "
    "log_probability action_log_probs"
)


def _following(names: str) -> str:
    return " ".join(f"next_{name} {name}_next new_{name} {name}_prime {name}_tp1" for name in names.split())


# In order of preference. Letter case and punctuation do not count.
USUAL = {
    "action": "action actions act a action_id",
    "reward": "reward rewards rew r",
    "episode": "episode episode_id episodes mdp_id trajectory trajectory_id traj_id traj eps_id ep episode_index",
    "time": "sequence_number transition_number step steps timestep timesteps step_id step_index t time timestamp",
    "terminated": "terminated terminateds terminations termination is_terminated terminal terminals is_terminal "
    f"absorbing {_DONE} {_INVERTED}",
    "truncated": f"truncated truncateds truncations truncation is_truncated {_TIMEOUTS}",
    "first": "is_first episode_starts episode_start",
    "last": _LAST,  # of an episode, however it stops
    "propensity": _PROPENSITIES,
    "next_mask": f"{_following(_MASKS)} possible_next_actions_mask",
    "mask": _MASKS,
    "next_state": f"{_following(_STATES)} sp s' state'",
    "state": _STATES,
    "policy_column": "",
}
_SEVERAL = {"state", "next_state", "mask", "next_mask", "policy_column"}
_SEQUENTIAL = {"episode", "time", "terminated", "truncated", "first", "last", "next_mask", "next_state"}
FLAGS = ("terminated", "truncated", "first", "last", "mask", "next_mask")


@lru_cache(maxsize=2**14)
def _plain(name: str) -> str:
    return re.sub(r"[^\w']|_", "", name.lower())


def option(role: str) -> str:
    return "--" + role.replace("_", "-")


def is_named(field: Field, names: str) -> bool:
    """Whether the field has one of these names, which spaces part."""
    return _plain(field.name) in map(_plain, names.split())


def may_include_timeouts(field: Field) -> bool:
    """Whether this end flag may be set at a time limit too, as Gym's is. Gymnasium's and MushroomRL's are not."""
    return not _plain(field.name).removeprefix("is").startswith(("terminat", "absorbing"))


def overrules_done(field: Field) -> bool:
    """Whether this flag is one of those that exist to say which rows of `done` were cut off."""
    return is_named(field, _TIMEOUTS)


def inverted(field: Field) -> bool:
    """Whether this end flag is true while the episode goes on."""
    return is_named(field, _INVERTED) or field.name.lower().startswith(("not_", "not "))


def logarithmic(field: Field) -> bool:
    """Whether the name is that of a log-probability."""
    return "logp" in _plain(field.name)


def find_roles(table: Table, named: Mapping[str, Names], one_step: bool) -> dict[str, list[Field]]:
    """The fields of each role that has any: those that were named, and then those with usual names."""
    roles = {role: _named(table, role, names) for role, names in named.items() if names is not None}
    if "state" in roles:  # a prefix may take in the columns of other roles, and next values such as x_next
        claimed = [f for role, fields in roles.items() if role not in ("state", "policy_column") for f in fields]
        claimed += [partner for field in roles["state"] for partner in _partners([field], roles["state"])]
        spelt = _spelt(named["state"])
        timed = [field for field in roles.get("time", ()) if field.name.lower() in spelt]
        roles["state"] = [field for field in roles["state"] if field not in claimed or field in timed]
    for role in USUAL:
        if role not in roles and not (one_step and role in _SEQUENTIAL):
            roles[role] = _guess(table, role, roles)
    roles = {role: fields for role, fields in roles.items() if fields and not (one_step and role in _SEQUENTIAL)}
    if "terminated" in roles and any(is_named(field, f"{_LAST} last") for field in roles.get("truncated", ())):
        roles["last"] = roles.pop("truncated")
    for role in ("action", "reward") if one_step else ("state", "action", "reward"):
        if role not in roles:
            hint = ", or give --one-step if each row is an episode without one" if role == "state" else ""
            raise InputError(f"{table.name} has no {role} column. Name it with {option(role)}{hint}. {_listing(table)}")
    if "next_state" in roles and "state" in roles:  # the same measurements may stand in another order
        roles["next_state"] = _partners(roles["state"], roles["next_state"], exactly=True) or roles["next_state"]
    return roles


def _spelt(names: Names) -> list[str]:
    return [name.strip().lower() for name in (names.split(",") if isinstance(names, str) else names or ())]


def _guess(table: Table, role: str, roles: dict[str, list[Field]]) -> list[Field]:
    # The policy may be the logged action itself, and the step may be a part of the state.
    shared = {"propensity": (), "time": ("policy_column", "state")}.get(role, ("policy_column",))
    taken = {field for other, fields in roles.items() if other not in shared for field in fields}
    free, names = [field for field in table.fields if field not in taken], USUAL[role].split()
    if role == "next_state" and "state" in roles:
        if partners := _partners(roles["state"], free):
            return partners
        # A usual next state belongs to the usual state, if the user passed over one.
        fields = _usual(table, role, names, free)
        return [] if _usual(table, "state", _STATES.split(), [f for f in free if f not in fields]) else fields
    if role == "time" and roles["episode"]:  # with no episodes, sorting by a date would mix them
        names += ["datetime", "date"]
    if role == "last" and roles["terminated"]:  # as in MushroomRL, RLlib and TorchRL
        names += _DONE.split() + ["last"] * is_named(roles["terminated"][0], "absorbing")
    fields = _usual(table, role, names, free)
    if role in ("first", "last"):  # no option turns these off, so they must look the part
        return [field for field in fields if not field.sql or _holds_flags(table, field)]
    return fields or (_timeouts_in_info(table, free) if role == "truncated" else [])


def _holds_flags(table: Table, field: Field) -> bool:
    (sample,) = table.sample([field])
    return {str(value).strip("[ ]").lower() for value in sample} <= {"0", "1", "0.0", "1.0", "true", "false", "none"}


def _timeouts_in_info(table: Table, free: list[Field]) -> list[Field]:
    """Gym's flag, in a column of info dicts, whether they are records or text."""
    for field in free:
        if field.sql and is_named(field, "info infos") and not field.typed:
            flag = rf"regexp_matches({field.sql}::VARCHAR, 'TimeLimit\.truncated\W+(true|1)', 'i')"
            if table.one(f"SELECT 1 FROM source WHERE {flag} LIMIT 1"):
                return [Field(f"{field.name}.TimeLimit.truncated", f"coalesce({flag}, false)", "BOOLEAN")]
    return []


def spread_roles(table: Table, roles: dict[str, list[Field]]) -> dict[str, list[Field]]:
    """With lists and records as their entries. The action mask of a Dict observation is a mask, and no state."""
    fields = {role: [part for field in given for part in table.spread(field)] for role, given in roles.items()}
    for state, mask in (("state", "mask"), ("next_state", "next_mask")):
        masks = [field for field in fields.get(state, ()) if re.search(r"[_.]action_mask_\d+$", field.name)]
        if masks and len(masks) < len(fields[state]):
            fields[state] = [field for field in fields[state] if field not in masks]
            fields.setdefault(mask, masks)
    for role in fields.keys() - _SEVERAL - {"propensity"}:
        if len(fields[role]) > 1:
            raise InputError(f"{table.name}: the {role} must be one value, but {roles[role][0].name!r} holds several.")
    for role in ("state", "mask"):
        own, following = fields.get(role, ()), fields.get(f"next_{role}", ())
        if len(own) > MAX_COLUMNS:
            raise InputError(f"{table.name}: the {role} has {len(own):,} entries; the limit is {MAX_COLUMNS:,}.")
        if own and following and len(own) != len(following):
            raise InputError(
                f"{table.name}: the {role} has {len(own)} entries, but the next {role} has {len(following)}. "
                f"Name their columns with {option(role)} and {option(f'next_{role}')}."
            )
    return fields


def _usual(table: Table, role: str, names: list[str], free: list[Field]) -> list[Field]:
    for name in names:
        plural = role in _SEVERAL and name.endswith("s") and name[:-1] in names
        whole = [f for f in free if not (plural and re.search(r"[_. ]s$", f.name.lower()))]  # state_S is not states
        if same := [field for field in whole if _plain(field.name) == _plain(name)]:
            # DuckDB renames the second of two equal names to name_1.
            twins = same[1:] or [field for field in free if field.name.lower() == f"{same[0].name.lower()}_1"]
            if twins and role not in ("first", "last", "propensity"):
                raise InputError(
                    f"{table.name}: both {same[0].name!r} and {twins[0].name!r} could be the {role.replace('_', ' ')}, "
                    f"or one name stands twice. Choose with {option(role)}."
                )
            return same[:1]
    for name in names if role in _SEVERAL else ():
        suffix = r"\d+" if len(name) < 3 or role.endswith("mask") else r"(\d+|[_. ].+)"
        pattern = re.compile(name.replace("_", "[_. ]?") + rf"[_. \[]?{suffix}\]?", re.IGNORECASE)
        if family := [field for field in free if pattern.fullmatch(field.name)]:
            return _in_order(family)
    if role == "next_state":  # as in state_x_next
        return [field for field in free if re.fullmatch(r"(state|obs).+[_. ]next", field.name, re.IGNORECASE)]
    return []


def _in_order(family: list[Field]) -> list[Field]:
    """Numbered columns by their numbers, wherever they stand in the file."""
    numbers = [re.fullmatch(r"(\D*)(\d+)\]?", field.name) for field in family]
    if all(numbers) and len({match[1] for match in numbers if match}) == 1:
        return [field for _, field in sorted(zip((int(m[2]) for m in numbers if m), family, strict=True))]
    return family


def _partners(states: list[Field], free: list[Field], exactly: bool = False) -> list[Field]:
    """For each state column, the one that holds its next value; nothing unless all have one."""
    by_name = {_plain(field.name): field for field in free}
    partners = []
    for field in states:
        names = _following(_plain(field.name)).split()
        if is_named(field, _STATES) and len(states) == 1:
            names += USUAL["next_state"].split()
        partners += [by_name[name] for name in map(_plain, names) if name in by_name][:1]
    return partners if len(partners) == len(states) and (not exactly or len(free) == len(states)) else []


def _named(table: Table, role: str, names: Names) -> list[Field]:
    several = role in _SEVERAL
    if isinstance(names, str):
        exact = any(field.name.lower() == names.strip().lower() for field in table.fields)
        if names.lower() == "none" and not exact:
            return []
        names = names.split(",") if several and not exact else [names]
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"{option(role)} must name a column of {table.name}. For arrays, leave the source out.")
    fields: list[Field] = []
    for name in map(str.strip, names):
        found = [field for field in table.fields if field.name == name]
        found = found or [field for field in table.fields if field.name.lower() == name.lower()]
        if not found and several and (prefix := name.removesuffix("*").lower()):
            found = _in_order([field for field in table.fields if field.name.lower().startswith(prefix)])
            if role == "state":
                found = [field for field in found if not is_named(field, _PROPENSITIES)]
        if not found:
            nearest = difflib.get_close_matches(name, [field.name for field in table.fields], n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(f"{table.name} has no column {name!r} for {option(role)}.{hint} {_listing(table)}")
        fields += found
    if len(fields) > 1 and not several:
        raise InputError(f"{option(role)} takes one column of {table.name}, not {len(fields)}.")
    return list(dict.fromkeys(fields))


def _listing(table: Table) -> str:
    names = [repr(field.name[:60]) for field in table.fields]
    listing = f"Its columns are {', '.join(names[:30])}{', …' if len(names) > 30 else ''}."
    for name, fault in table.origin.unusable.items():
        return f"{listing} {name!r} {fault}."
    if len(names) == 1:
        return f"{listing} It reads as one column: look for a title, or a row of another length."
    if any(re.fullmatch(r"column\d+|C\d+|[-\d.]+(_\d+)?", field.name) for field in table.fields[1:]):
        return f"{listing} The header must come first: look for a title above it, or a row of another length."
    return listing
