"""Requests in the user's own IDs, from a file, from Python or over HTTP. docs/decoding.md has the fields."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from p5_jax.answers.business_rules import BusinessRules
from p5_jax.answers.filters import Filters, check_count
from p5_jax.counts.events import TARGET
from p5_jax.data.columns import key
from p5_jax.data.dataset import Dataset
from p5_jax.data.matching import numbers
from p5_jax.errors import P5Error, unknown
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.templates import RATING_FIELDS, REQUEST_FIELDS, TEXT_FIELDS, Template, needs_item
from p5_jax.ragged import Ragged
from p5_jax.serving import values
from p5_jax.serving.events import Event, checked_events, checked_time

TOP_K = 10
RULES = ("where", "boost", "cap", "allowed")
LIST_FIELDS = ("k", *RULES, "exclude", "because")  # of a request for any kind of list
_TEXTS = (*TEXT_FIELDS, "inputs", "targets")
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(("id", "user_id", "item_id"), values.checked_id),
    **dict.fromkeys(("history", "events"), checked_events),
    **dict.fromkeys(("items", "candidates", "exclude", "allowed"), values.checked_ids),
    **dict.fromkeys(_TEXTS, values.checked_text),
    **dict.fromkeys(("hide_seen", "because"), values.checked_flag),
    **dict.fromkeys(("where", "boost", "cap"), lambda _, rule: rule),  # which BusinessRules checks
    **{"rating": values.checked_number, "time": checked_time, "k": values.checked_count},
}
# A field also goes by the name of its argument in Python.
_NAMES = {key(name): name for name in _CHECKS}
_NAMES |= {"user": "user_id", "item": "item_id", "excluded": "exclude", "question": "inputs"}


@dataclasses.dataclass(frozen=True)
class ListOptions:
    """What one request asks of its list. Requests with equal options are answered together."""

    k: int | None = None
    hide_seen: bool | None = None
    because: bool | None = None
    rules: BusinessRules = dataclasses.field(default_factory=BusinessRules)

    def added_to(self, filters: Filters, catalogue: Dataset) -> Filters:
        """Its rules hold beside those of the filters, and its other choices replace theirs."""
        chosen: dict[str, Any] = {"count": self.k, "hide_seen": self.hide_seen, "because": self.because}
        filters = dataclasses.replace(filters, **{name: x for name, x in chosen.items() if x is not None})
        return self.rules.added_to(filters, catalogue)


NO_OPTIONS = ListOptions()


@dataclasses.dataclass(frozen=True)
class Request:
    """One line of a file of requests, one input of a Python call, or the body of one POST."""

    id: str | None = None  # the caller's own, repeated in the answer
    user_id: str | None = None
    item_id: str | None = None
    history: Sequence[Event] | None = None  # oldest first, in place of the user's own
    events: Sequence[Event] = ()  # which follow the history
    time: float = math.nan  # at which the list is wanted
    items: Sequence[str] | None = None  # that the list is to go with
    candidates: Sequence[str] | None = None
    exclude: Sequence[str] | None = None
    rating: float | None = None
    texts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    options: ListOptions = NO_OPTIONS
    given: frozenset[str] = frozenset()  # the names of the fields that it has

    @staticmethod
    def of(given: Mapping[str, Any]) -> "Request":
        """Checks a line's fields. An unknown one is refused, since it may be a misspelt filter."""
        own = {name: _CHECKS[name](name, value) for name, value in named(given).items()}
        names = frozenset(own)
        texts = {name: own.pop(name) for name in _TEXTS if name in own}
        rules = BusinessRules.of(**{name: own.pop(name) for name in RULES if name in own})
        options = ListOptions(own.pop("k", None), own.pop("hide_seen", None), own.pop("because", None), rules)
        check_count(options.k)
        return Request(**own, texts=texts, options=options, given=names)

    def check(self, fields: frozenset[str], prompt: str) -> None:
        """Refuses to fill a prompt that has these fields if one is missing."""
        needs = {name: name in fields and name not in self.texts for name in TEXT_FIELDS}
        needs["item_id"] = self.item_id is None and needs_item(fields)
        needs["rating"] = self.rating is None and not fields.isdisjoint(RATING_FIELDS)
        needs["candidates"] = self.candidates is None and "candidates" in fields
        needs["inputs, with the request in words"] = not fields.isdisjoint(REQUEST_FIELDS)
        needs |= {name: name.startswith("event.") for name in sorted(fields) if "." in name}
        if lacking := [name for name, is_lacking in needs.items() if is_lacking]:
            raise P5Error(f"Prompt {prompt} needs {' and '.join(lacking)}.")

    @property
    def all_events(self) -> list[Event]:
        return [*(self.history or ()), *self.events]


def check_only(given: Set[str], fields: Sequence[str], purpose: str) -> None:
    for name in sorted(given - set(fields)):
        raise P5Error(f"{name} has no effect on {purpose}, which takes {', '.join(fields)}.")


def named(given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that have a value, each by its own name."""
    fields = {}
    for written, value in given.items():
        if (name := written if written in _CHECKS else _NAMES.get(key(written))) is None:
            raise unknown("field", written[:100], _CHECKS)
        if value is not None and name in fields:
            raise P5Error(f"{name} is given twice, once as {written}.")
        if value is not None:
            fields[name] = value
    return fields


class ResolvedRequests:
    """A block of requests, looked up in a run's tables. Unknown items are left out of their lists."""

    def __init__(self, builder: ExampleBuilder, requests: Sequence[Request]) -> None:
        self._builder, self._requests = builder, requests
        self.user = numbers(builder.data, "user", [request.user_id for request in requests])
        self.unknown_items: list[list[str]] = [[] for _ in requests]
        self.faults: dict[int, P5Error] = {}  # by request
        item, _ = self._known([[] if one.item_id is None else [one.item_id] for one in requests])
        self.item = item.padded(1, fill=-1)[:, 0]
        self.history, self._events, self._times = self._histories()
        self.items, self.candidates, self.excluded = (
            self._known([getattr(one, name) or () for one in requests])[0]
            for name in ("items", "candidates", "exclude")
        )

    def records(self, template: Template, index: np.ndarray) -> RecordBatch:
        requests = [self._requests[i] for i in index]
        names = template.fields.intersection(TEXT_FIELDS)
        texts = {name: np.array([x.texts.get(name, "") for x in requests], object) for name in names}
        ratings, history = [request.rating for request in requests], self.history.take(index)
        others = {
            "candidates": self.candidates.take(index),
            "events": self._events.take(index),
            "times": self._times.take(index),
            "asked_at": np.array([request.time for request in requests]),
            "texts": texts,
        }
        return RecordBatch.of(self.user[index], self.item[index], ratings, history, **others)

    def _known(self, lists: Sequence[Sequence[str]]) -> tuple[Ragged, np.ndarray]:
        """Each request's known items, and which of all the listed ones those are."""
        if not (ids := [item for one in lists for item in one]):
            return Ragged.repeat([], len(lists)), np.zeros(0, bool)
        listed = Ragged.of(numbers(self._builder.data, "item", ids), np.array([len(one) for one in lists]))
        if (known := listed.values >= 0).all():
            return listed, known
        for place, row in zip(np.flatnonzero(~known), listed.row_numbers()[~known], strict=True):
            self.unknown_items[row].append(ids[place])
        return listed.where(known), known

    def _histories(self) -> tuple[Ragged, Ragged, Ragged]:
        """Items, events and times: the stored ones, unless a history is given, and then the request's own."""
        given = [request.all_events for request in self._requests]
        items, known = self._known([[event.item_id for event in events] for events in given])
        codes = np.array([code for at, events in enumerate(given) for code in self._codes(at, events)], int)
        times = np.array([event.time for events in given for event in events], float)
        uses_own = (self.user >= 0) & [request.history is None for request in self._requests]
        own = self._builder.sampler.futures(np.maximum(self.user, 0))
        return (
            Ragged.join([own.history.only(uses_own), items]),
            Ragged.join([own.events.only(uses_own), Ragged.of(codes[known], items.lengths)]),
            Ragged.join([own.times.only(uses_own), Ragged.of(times[known], items.lengths)], float),
        )

    def _codes(self, request: int, events: Sequence[Event]) -> list[int]:
        code_of = self._builder.sampler.event_code
        try:
            return [TARGET if event.event is None else code_of(event.event) for event in events]
        except P5Error as error:
            self.faults[request] = error
            return [TARGET] * len(events)
