"""Requests in the user's own IDs, from a file or from Python. docs/decoding.md gives their fields."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from p5_jax.counts.events import TARGET
from p5_jax.data.columns import key
from p5_jax.data.matching import numbers
from p5_jax.errors import P5Error, unknown
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.templates import RATING_FIELDS, REQUEST_FIELDS, TEXT_FIELDS, Template, needs_item
from p5_jax.ragged import Ragged

MOST_LISTED = 100_000  # items in one of a request's lists
_LISTS = ("history", "candidates", "exclude")
_TEXTS = (*TEXT_FIELDS, "inputs", "targets")
_NAMES = {key(name): name for name in ("id", "user_id", "item_id", "rating", *_LISTS, *_TEXTS)}


@dataclasses.dataclass(frozen=True)
class Request:
    """One line of a file of requests, or one input of a Python call."""

    id: str | None = None  # the caller's own, repeated in the answer
    user_id: str | None = None
    item_id: str | None = None
    history: Sequence[str] | None = None  # oldest first, in place of the user's own
    candidates: Sequence[str] | None = None
    exclude: Sequence[str] | None = None
    rating: float | None = None
    texts: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @staticmethod
    def of(given: Mapping[str, Any]) -> "Request":
        """Checks a line's fields. An unknown one is refused, since it may be a misspelt filter."""
        values: dict[str, Any] = {"texts": {}}
        for written, value in given.items():
            if (name := _NAMES.get(key(written))) is None:
                raise unknown("field", written, _NAMES.values())
            if value is None:
                continue
            if name in _LISTS:
                is_list = hasattr(value, "__len__") and not isinstance(value, str | Mapping)
                if not is_list or len(value) > MOST_LISTED:
                    raise P5Error(f"{name} must be a list of at most {MOST_LISTED:,} item IDs.")
                values[name] = [checked_id(name, entry) for entry in value]
            elif name in _TEXTS:
                if not isinstance(value, str):
                    raise P5Error(f"{name} must be text.")
                values["texts"][name] = _spellable(name, value)
            else:
                values[name] = _number(value) if name == "rating" else checked_id(name, value)
        return Request(**values)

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


class ResolvedRequests:
    """A block of requests, looked up in a run's tables. Unknown items are left out of their lists."""

    def __init__(self, builder: ExampleBuilder, requests: Sequence[Request]) -> None:
        self._builder, self._requests, data = builder, requests, builder.data
        self.user = numbers(data, "user", [request.user_id for request in requests])
        self.unknown_items: list[list[str]] = [[] for _ in requests]
        lists: list[Sequence[str]] = [[] if r.item_id is None else [r.item_id] for r in requests]
        lists += [getattr(request, name) or () for name in _LISTS for request in requests]
        ids = [item for one in lists for item in one]
        listed = Ragged.of(numbers(data, "item", ids), np.array([len(one) for one in lists]))
        known = listed.values >= 0
        for place, row in zip(np.flatnonzero(~known), listed.row_numbers()[~known], strict=True):
            self.unknown_items[row % len(requests)].append(ids[place])
        kept = listed.where(known)
        item, history, self.candidates, self.excluded = map(kept.take, np.arange(len(lists)).reshape(4, -1))
        self.item = item.padded(1, fill=-1)[:, 0]
        uses_own = (self.user >= 0) & [request.history is None for request in requests]
        own = builder.sampler.futures(np.maximum(self.user, 0))
        self.history = Ragged.join([history, own.history.only(uses_own)])
        self._events = Ragged.join([history.filled(TARGET), own.events.only(uses_own)])

    def records(self, template: Template, index: np.ndarray) -> RecordBatch:
        requests = [self._requests[i] for i in index]
        names = template.fields.intersection(TEXT_FIELDS)
        texts = {name: np.array([x.texts.get(name, "") for x in requests], object) for name in names}
        ratings, history = [request.rating for request in requests], self.history.take(index)
        others = {
            "candidates": self.candidates.take(index),
            "events": self._events.take(index),
            "texts": texts,
        }
        return RecordBatch.of(self.user[index], self.item[index], ratings, history, **others)


def checked_id(name: str, value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # as a table with gaps holds whole numbers
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int | np.integer):
        raise P5Error(f"An ID in {name} is {value!r}. It must be text or a whole number.")
    return _spellable(name, str(value).strip())


def _spellable(name: str, text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise P5Error(f"{name} holds half of a surrogate pair, which is no text.") from None
    return text


def _number(value: Any) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except OverflowError:
        raise P5Error("The rating is too large a number.") from None
    except (TypeError, ValueError):
        pass
    raise P5Error(f"The rating {value!r} is not a number.")
