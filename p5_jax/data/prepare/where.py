"""The conditions of --where, such as `country=France` and `rating>=4`. They are data, never SQL."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from p5_jax.data.columns import key
from p5_jax.data.prepare import times, values
from p5_jax.data.prepare.database import Database, literal
from p5_jax.data.prepare.options import listed
from p5_jax.data.prepare.table import RawTable
from p5_jax.errors import P5Error, unknown

_NUMBER = r"[-+]?[0-9]+(\.[0-9]+)?"


@dataclasses.dataclass(frozen=True)
class Condition:
    """One comparison of a column, or of a field, with a value."""

    name: str
    operator: str
    value: str


def parse(texts: str | Sequence[str]) -> list[Condition]:
    conditions = []
    for text in listed(texts):
        if not (pieces := re.fullmatch(r"([^=!<>]+)(==?|!=|<=?|>=?)(?![=<>])(.*)", text, re.S)):
            raise P5Error(f"--where takes a column, one of = != < <= > >=, and a value, not {text!r}.")
        conditions.append(Condition(pieces[1].strip(), pieces[2].replace("==", "="), pieces[3].strip()))
    return conditions


def apply(db: Database, table: RawTable, fields: Mapping[str, str], time: str) -> None:
    """Keeps the rows that meet every condition. Of several `=` on one column, a row need meet only one."""
    by_name = {**fields, **{key(column): column for column in table.header}}
    groups: dict[object, list[str]] = {}
    for condition in parse(db.options.where):
        if (column := by_name.get(key(condition.name))) is None:
            raise unknown("column", condition.name, table.header)
        test = _test(db, table, column, condition, fields, time)
        groups.setdefault(column if condition.operator == "=" else condition, []).append(test)
    if groups:
        kept = " AND ".join(f"({' OR '.join(tests)})" for tests in groups.values())
        table.drop(db, f"NOT ({kept})", "--where")


def _test(
    db: Database, table: RawTable, column: str, condition: Condition, fields: Mapping[str, str], time: str
) -> str:
    cell, operator, value = table.cell(column), condition.operator, condition.value
    is_number, is_equality = re.fullmatch(_NUMBER, value), operator in ("=", "!=")
    if is_equality and not value:
        return f"{cell} IS {'NULL' if operator == '=' else 'NOT NULL'}"
    if column == fields.get("time") and not is_number:
        left, right = time, str(times.of_flag(db, "--where", value))
    elif is_number and (not is_equality or column in (fields.get("rating"), fields.get("quantity"))):
        left, right = values.number(cell), value
    elif is_equality:
        left, right = f"lower({cell})", f"lower({literal(value)})"
    elif value[:4].isdigit():
        left, right = (
            times.parse(db, table, column, values.present(cell)),
            str(times.of_flag(db, "--where", value)),
        )
    else:
        raise P5Error(f"--where {column}{operator} takes a number or an ISO date, not {value!r}.")
    unreadable = f"({left}) IS NULL AND {values.present(cell)} IS NOT NULL"
    if (row := db.value(f"SELECT min(rowid) FROM {table.name} WHERE {unreadable}")) is not None:
        db.reject(table.dropped, table.where(row), f"--where cannot compare {column} with {value}", count=0)
        table.drop(db, unreadable, "malformed")
    return f"coalesce(({left}) {operator} {right}, {operator == '!='})"
