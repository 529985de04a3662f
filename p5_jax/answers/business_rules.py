"""A shop's rules for a list: which items qualify, which are boosted, and how many of a kind it may hold."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from p5_jax.answers.conditions import WHERE_EXAMPLE, Condition, Test
from p5_jax.answers.filters import Caps, Filters, Ids
from p5_jax.checks import as_list
from p5_jax.data.dataset import Dataset
from p5_jax.data.item_columns import item_column
from p5_jax.errors import P5Error

MOST_BOOSTS = 32  # rules, and distinct products of their factors: each of those costs a search
_MOST_FACTOR, _MOST_CAPS, _MOST_CAP = 1e6, 8, 1000
_BOOST_EXAMPLE = '{"where": {"brand": "Acme"}, "by": 2}'
_EXAMPLES = {"where": WHERE_EXAMPLE, "boost": _BOOST_EXAMPLE, "cap": '{"brand": 2}'}


@dataclasses.dataclass(frozen=True)
class BusinessRules:
    """Checked, but not yet looked up in a catalogue. Equal rules compare equal, and so share a batch."""

    where: Condition | None = None
    boosts: tuple[tuple[Condition, float], ...] = ()
    caps: tuple[tuple[str, int], ...] = ()

    @staticmethod
    def of(where: Any = None, boost: Any = None, cap: Any = None, allowed: Ids = None) -> "BusinessRules":
        """Each of the first three may also be its JSON text."""
        where, boost, cap = _parsed("where", where), _parsed("boost", boost), _parsed("cap", cap)
        condition = None if where is None else Condition.of(where)
        if allowed is not None:
            only = Test("item_id", "in", tuple(allowed))
            condition = Condition((only,), ((condition,),) if condition else ())
        return BusinessRules(condition, _boosts(boost), _caps(cap))

    def added_to(self, filters: Filters, data: Dataset) -> Filters:
        """The filters' own rules still hold."""
        allowed, boosts, caps = filters.allowed, filters.boosts, filters.caps
        if self.where is not None:
            passing = self.where.passes(data)
            allowed = passing if allowed is None else allowed & passing
        for condition, factor in self.boosts:
            boosts = math.log(factor) * condition.passes(data) + (0 if boosts is None else boosts)
        if boosts is not None and len(np.unique(boosts := boosts.round(6))) > MOST_BOOSTS + 1:
            raise P5Error(f"The boosts overlap in over {MOST_BOOSTS} ways. Use fewer, or fewer factors.")
        for column, most in self.caps:
            groups = item_column(data, column).groups
            limits = np.full(groups.shape[1], most)
            if caps is not None:
                groups, limits = sp.hstack([caps.groups, groups], "csr"), np.append(caps.limits, limits)
            caps = Caps(groups, limits)
        return dataclasses.replace(filters, allowed=allowed, boosts=boosts, caps=caps)


def _parsed(name: str, given: Any) -> Any:
    if not isinstance(given, str):
        return given
    try:
        return json.loads(given)
    except (ValueError, RecursionError):
        raise P5Error(
            f"{name} is not JSON. A rule is data, as in {_EXAMPLES[name]}, and never code."
        ) from None


def _boosts(given: Any) -> tuple[tuple[Condition, float], ...]:
    rules = [given] if isinstance(given, Mapping) else [] if given is None else given
    if not isinstance(rules, list | tuple) or len(rules) > MOST_BOOSTS:
        raise P5Error(f"boost must be a list of at most {MOST_BOOSTS} rules, such as {_BOOST_EXAMPLE}.")
    boosts = []
    for rule in rules:
        if not isinstance(rule, Mapping) or rule.keys() != {"where", "by"}:
            raise P5Error(f"Each boost needs the keys where and by, and no other, as in {_BOOST_EXAMPLE}.")
        factor = as_list(rule["by"])
        if type(factor) not in (int, float) or not 1 / _MOST_FACTOR <= factor <= _MOST_FACTOR:
            raise P5Error(f"boost.by must be a factor from {1 / _MOST_FACTOR:f} to {_MOST_FACTOR:,.0f}.")
        boosts.append((Condition.of(rule["where"], "boost.where"), float(factor)))
    return tuple(boosts)


def _caps(given: Any) -> tuple[tuple[str, int], ...]:
    if given is None:
        return ()
    if not isinstance(given, Mapping) or len(given) > _MOST_CAPS:
        raise P5Error(f"cap must map at most {_MOST_CAPS} item columns to counts, as in {_EXAMPLES['cap']}.")
    caps = tuple((str(column), as_list(most)) for column, most in given.items())
    for column, most in caps:
        if type(most) is not int or not 1 <= most <= _MOST_CAP:
            raise P5Error(f"cap.{column} must be a whole number from 1 to {_MOST_CAP:,}.")
    return caps
