"""Conditions on the item table, such as `{"stock": {"gt": 0}}`. They are data, and are never run as code."""

import dataclasses
import operator
import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool

from p5_jax.checks import as_list
from p5_jax.data.dataset import Dataset
from p5_jax.data.item_columns import ISO_DATE, ItemColumn, as_number, item_column
from p5_jax.errors import P5Error, unknown

Value = str | float | bool
_ORDERS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_OPPOSITES = {"ne": "eq", "not_in": "in"}
OPERATORS = ("eq", "ne", "in", "not_in", *_ORDERS, "contains", "exists")
_ANY = "any"  # stands in a column's place, before a list of alternatives
_TRUTHS = {True: ("true", "yes", "y", "t", "1", "1.0"), False: ("false", "no", "n", "f", "0", "0.0")}
_MOST_TESTS, _MOST_DEPTH, _MOST_VALUES = 100, 4, 100_000
WHERE_EXAMPLE = '{"stock": {"gt": 0}}'


@dataclasses.dataclass(frozen=True)
class Test:
    """One operator on one column."""

    column: str
    operator: str
    values: tuple[Value, ...]

    def passes(self, data: Dataset) -> Bool[np.ndarray, "items"]:
        column, name = item_column(data, self.column), _OPPOSITES.get(self.operator, self.operator)
        if name == "exists":
            return column.is_present == self.values[0]
        if name == "contains":
            return column.containing(str(self.values[0]))
        if name in _ORDERS:
            return self._compared(column)
        equal = column.among(self.values)
        return ~equal if self.operator in _OPPOSITES else equal

    def _compared(self, column: ItemColumn) -> np.ndarray:
        bound = self.values[0]
        if isinstance(bound, str):
            return _ORDERS[self.operator](column.dates, np.datetime64(bound))
        return _ORDERS[self.operator](column.numbers, bound)


@dataclasses.dataclass(frozen=True)
class Condition:
    """An item meets it by passing every test, and one condition of each group of alternatives."""

    tests: tuple[Test, ...] = ()
    alternatives: tuple[tuple["Condition", ...], ...] = ()

    @staticmethod
    def of(given: Any, label: str = "where", depth: int = 1) -> "Condition":
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise P5Error(f"{label} must map item columns to conditions, as in {WHERE_EXAMPLE}.")
        if depth > _MOST_DEPTH or len(given) > _MOST_TESTS:
            raise _too_large(label)
        tests, alternatives = [], []
        for column, wanted in given.items():
            if column != _ANY:
                tests += _tests(f"{label}.{column}", column, as_list(wanted))
            elif isinstance(wanted, list | tuple) and 0 < len(wanted) <= _MOST_TESTS:
                alternatives.append(tuple(Condition.of(one, f"{label}.any", depth + 1) for one in wanted))
            else:
                raise P5Error(f"{label}.any must be a list of 1 to {_MOST_TESTS} conditions.")
        condition = Condition(tuple(tests), tuple(alternatives))
        if condition.size > _MOST_TESTS:
            raise _too_large(label)
        return condition

    @property
    def size(self) -> int:
        return len(self.tests) + sum(max(one.size, 1) for group in self.alternatives for one in group)

    def passes(self, data: Dataset) -> Bool[np.ndarray, "items"]:
        passing = np.ones(data.num_items, bool)
        for test in self.tests:
            passing &= test.passes(data)
        for group in self.alternatives:
            passing &= np.any([one.passes(data) for one in group], axis=0)
        return passing


def _too_large(label: str) -> P5Error:
    return P5Error(f"{label} is too large: it may hold {_MOST_TESTS} tests, nested {_MOST_DEPTH} deep.")


def _tests(label: str, column: str, wanted: Any) -> list[Test]:
    """A bare value is short for `eq`, and a bare list for `in`."""
    if not isinstance(wanted, Mapping):
        wanted = {"in" if isinstance(wanted, list | tuple | set) else "eq": wanted}
    if not wanted:
        raise P5Error(f"{label} needs an operator: {', '.join(OPERATORS)}.")
    for name in wanted:
        if name not in OPERATORS:
            raise unknown(f"operator in {label},", str(name), OPERATORS)
    return [Test(column, name, _operands(f"{label}.{name}", name, as_list(x))) for name, x in wanted.items()]


def _operands(label: str, name: str, given: Any) -> tuple[Value, ...]:
    if name in ("in", "not_in"):
        if not isinstance(given, list | tuple | set) or len(given) > _MOST_VALUES:
            raise P5Error(f"{label} must be a list of at most {_MOST_VALUES:,} values.")
        return tuple(spelt for one in given for spelt in _spellings(_value(label, as_list(one))))
    value = _value(label, given)
    if name in ("eq", "ne"):
        return _spellings(value)
    if name == "exists" and not isinstance(value, bool):
        raise P5Error(f"{label} must be true or false.")
    if name == "contains" and not isinstance(value, str):
        raise P5Error(f"{label} must be text.")
    return (_bound(label, value) if name in _ORDERS else value,)


def _spellings(value: Value) -> tuple[Value, ...]:
    return _TRUTHS[value] if isinstance(value, bool) else (value,)


def _value(label: str, given: Any) -> Value:
    if isinstance(given, str):
        return given.encode(errors="replace").decode().strip()
    if isinstance(given, int | float) and abs(given) <= sys.float_info.max:
        return given
    raise P5Error(f"{label} must be text, a finite number, true or false. For gaps, use exists.")


def _bound(label: str, value: Value) -> float | str:
    """A number, or a date in ISO's spelling."""
    if isinstance(value, str) and re.fullmatch(ISO_DATE, value):
        try:
            np.datetime64(value)
        except ValueError:
            raise P5Error(f"{label} is {value!r}, which is no day of the calendar.") from None
        return value
    number = as_number(value) if isinstance(value, str) else float(value)
    if isinstance(value, bool) or np.isnan(number):
        raise P5Error(f"{label} must be a number, or a date such as 2026-11-30.")
    return number
