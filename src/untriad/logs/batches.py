"""Logs with many steps on a line, as RLlib and RLDS write them, turned into a row for each step."""

from collections.abc import Mapping

from untriad._base.errors import InputError
from untriad.logs.roles import FLAGS, Names, find_roles, is_named
from untriad.logs.tables import Field, Table

_LZ4 = "BCJNG"  # how a compressed frame starts, in base 64


def roles_by_step(table: Table, named: Mapping[str, Names], one_step: bool) -> dict[str, list[Field]]:
    """The roles of the table's columns, once it has a row for each step."""
    nested = [field for field in table.fields if is_named(field, "steps") and field.type.startswith("STRUCT")]
    if nested:
        _open_steps(table, nested[0])
    roles = find_roles(table, named, one_step)
    (action,), (reward,) = roles["action"], roles["reward"]
    if not (action.listed and reward.listed and table.one(f"SELECT 1 FROM source WHERE len({reward.sql}) > 1 LIMIT 1")):
        return roles
    _unnest(table, roles)
    return find_roles(table, named, one_step)


def _open_steps(table: Table, steps: Field) -> None:
    """An RLDS episode holds a list of steps, or a record of lists. Either becomes a column of lists for each key."""
    if steps.listed:
        keys = table.members(steps._replace(sql=f"{steps.sql}[1]"))
        entry = f"list_transform({steps.sql}, lambda step: struct_extract_at(step, {{}}))"
        columns = [(key.name, entry.format(i + 1)) for i, key in enumerate(keys)]
    else:
        columns = [(key.name, key.sql) for key in table.members(steps)]
    inner = {name.lower() for name, _ in columns}
    others = [field for field in table.fields if field != steps and field.sql and field.name.lower() not in inner]
    table.reshape([*columns, *((field.name, field.sql) for field in others)])


def _unnest(table: Table, roles: dict[str, list[Field]]) -> None:
    size, role_of = f"len({roles['reward'][0].sql})", {field: role for role in roles for field in roles[role]}
    columns, closed = [], False
    for field in [part for whole in table.fields if whole.sql for part in _lists_of(table, whole, role_of)]:
        role = role_of.get(field)
        if field.listed:
            # The states may include the one after the last step.
            least, most = table.one(
                f"SELECT min(len({field.sql}) - {size}), max(len({field.sql}) - {size}) FROM source"
            )
            if least == 0 == most or (role in ("state", "mask") and {least, most} <= {0, 1}):
                columns.append((field.name, f"unnest({field.sql})"))
                closed |= most == 1
            elif role:
                table.refuse(field, f"len({field.sql}) <> {size}", "it must hold one entry for each of the rewards.")
        elif role in FLAGS:  # it is said of the line's last step
            columns.append((field.name, f"unnest(range({size})) = {size} - 1 AND {field.sql}::BOOLEAN"))
        elif role in ("state", "next_state") and len(roles[role]) == 1:
            _refuse_compressed(table, field)
            raise InputError(f"{table.name} has many rewards on a line, so {field.name!r} must be a list there too.")
        elif role != "time":
            columns.append((field.name, field.sql))
    for field in roles.get("state", ()):
        _refuse_compressed(table, field)
    # A batch need not end with an episode, so its own flags come first.
    flagged = any(field.listed for role in ("terminated", "first", "last") for field in roles.get(role, ()))
    if "episode" not in roles and (closed or not flagged) and table.one("SELECT count(*) FROM source")[0] > 1:
        columns.append(("episode", "place"))
    table.reshape(columns)


def _lists_of(table: Table, field: Field, role_of: dict[Field, str]) -> list[Field]:
    """The field, or the lists of a Dict observation that is a record of them."""
    if field.listed or not field.type.startswith("STRUCT") or field not in role_of:
        return [field]
    parts = [part._replace(name=f"{field.name}_{part.name}") for part in table.members(field)]
    role_of |= dict.fromkeys(parts, role_of[field])
    return [leaf for part in parts for leaf in _lists_of(table, part, role_of)]


def _refuse_compressed(table: Table, field: Field) -> None:
    if field.type.startswith("VARCHAR") and (table.sample([field])[0][0] or "").lstrip("['").startswith(_LZ4):
        raise InputError(
            f"{table.name}: RLlib has pickled and compressed {field.name!r}, and pickles are never loaded. "
            "Write the log with output_compress_columns=[]."
        )
