"""A trained run, to call from Python."""

import dataclasses
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from p5_jax.answers.filters import Filters
from p5_jax.answers.kind import Line
from p5_jax.answers.rating import Rating
from p5_jax.checks import as_list
from p5_jax.data.prepare.frames import Frame, as_arrow
from p5_jax.errors import P5Error, unknown
from p5_jax.paths import as_path, resolved
from p5_jax.runs.live import LiveRun
from p5_jax.serving.requests import TOP_K, Request
from p5_jax.serving.responses import ServingOptions, prompt_for, respond
from p5_jax.serving.values import checked_id

Id = str | int
Ids = Id | Sequence[Id]  # one, or one for each input
Lists = Sequence[Id] | Sequence[Sequence[Id]]  # likewise
Event = Id | Mapping[str, Any]  # an item, or its `item_id` with an `event` and a `time`
Events = Sequence[Event] | Sequence[Sequence[Event]]
_BLOCK = 4096


class Rules(TypedDict, total=False):
    """The keywords of every call that gives a list. docs/shop.md explains them."""

    where: Mapping[str, Any] | None
    boost: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
    cap: Mapping[str, int] | None
    because: bool


@dataclasses.dataclass(frozen=True)
class Recommendation:
    """A list of items, with whatever in the request was unknown."""

    items: list[str]  # best first
    scores: list[float]
    unknown_user: bool = False
    unknown_items: Sequence[str] = ()  # in the history or candidates, and left out of them
    fallback: str | None = None  # "popularity", where no history was known
    because: list[list[str]] | None = None  # for each item, the history items that counted most, if asked for


class Sentence(str):
    """An explanation or a summary: a string that also says where it came from."""

    quoted: bool  # it is a reviewer's own words, and not the model's
    evidence: list[dict[str, str]]  # the `item_id` and `text` of each training sentence that it drew on

    @staticmethod
    def of(line: Line) -> "Sentence":
        sentence = Sentence(line["prediction"])
        sentence.quoted, sentence.evidence = line.get("quoted", False), line.get("evidence", [])
        return sentence


class Recommender:
    """A trained run. Each call takes one input and gives one answer, or takes lists and gives a list.

    IDs are your own. docs/python.md has examples.
    """

    def __init__(self, model_dir: str | Path, checkpoint: str | int = "best") -> None:
        self.loaded = LiveRun(resolved(as_path(model_dir)), checkpoint)
        _ = self.loaded.weights  # read now, since a run that trains on deletes its old checkpoints
        self._changing = threading.Lock()

    def recommend(
        self,
        user: Ids | None = None,
        *,
        history: Events | None = None,
        events: Events | None = None,
        time: Any = None,
        k: int = TOP_K,
        allowed: Iterable[Id] | None = None,
        excluded: Iterable[Id] | None = None,
        hide_seen: bool | None = None,
        prior: bool | None = None,
        **rules: Unpack[Rules],
    ) -> Any:
        """The best `k` items for a known user, or after a history, oldest first. `events` follow either."""
        options = self._list_options(k, rules, allowed, excluded, hide_seen, prior)
        return _call(options, _recommendation, user_id=user, history=history, events=events, time=time)

    def similar(
        self,
        item_id: Ids,
        *,
        k: int = TOP_K,
        allowed: Iterable[Id] | None = None,
        excluded: Iterable[Id] | None = None,
        **rules: Unpack[Rules],
    ) -> Any:
        """Alternatives to an item."""
        options = self._list_options(k, rules, allowed, excluded)
        return _call(dataclasses.replace(options, related="similar"), _recommendation, item_id=item_id)

    def together(
        self,
        items: Id | Lists,
        *,
        k: int = TOP_K,
        allowed: Iterable[Id] | None = None,
        excluded: Iterable[Id] | None = None,
        **rules: Unpack[Rules],
    ) -> Any:
        """What goes with an item, or with a basket of them."""
        options = dataclasses.replace(self._list_options(k, rules, allowed, excluded), related="together")
        return _call(options, _recommendation, items=items if _is_list(items) else [items])

    def rank(
        self,
        user: Ids | None = None,
        candidates: Lists = (),
        *,
        history: Events | None = None,
        events: Events | None = None,
        time: Any = None,
        k: int | None = None,
        prior: bool | None = None,
        **rules: Unpack[Rules],
    ) -> Any:
        """All of the candidates that the rules leave, or `k` of them, best first."""
        given = {
            "user_id": user,
            "history": history,
            "events": events,
            "time": time,
            "candidates": candidates,
        }
        return _call(self._list_options(k, rules, prior=prior, usual=None), _recommendation, **given)

    def rate(self, user: Ids | None, item: Ids) -> Any:
        """The expected rating."""
        return self._predict(Rating.fields, itemgetter("prediction"), user_id=user, item_id=item)

    def explain(
        self,
        user: Ids | None,
        item: Ids,
        *,
        rating: float | Sequence[float] | None = None,
        feature: str | Sequence[str] | None = None,
    ) -> Any:
        """A `Sentence` on what the user would think of the item, drawn from its training reviews."""
        given = {"user_id": user, "item_id": item, "rating": rating, "feature": feature}
        return self._predict(["explanation"], Sentence.of, **given)

    def summarize(self, review: str | Sequence[str], user: Ids | None = None) -> Any:
        return self._predict(["summary"], Sentence.of, user_id=user, review=review)

    def ask(
        self,
        question: str | Sequence[str],
        *,
        prompt: str | None = None,
        k: int = TOP_K,
        **rules: Unpack[Rules],
    ) -> Any:
        """The model reads the question's own words. `prompt`, or the nearest one, sets the decoding."""
        template = self.loaded.template(prompt) if prompt else None
        return _call(
            dataclasses.replace(self._list_options(k, rules), template=template), dict, inputs=question
        )

    def add_items(self, items: Mapping[str, Any] | Iterable[Mapping[str, Any]] | Frame) -> None:
        """Adds new items and updates known ones, here but not in the run's folder.

        Takes a dict with `item_id`, a list of them, or a pandas, Polars or Arrow table.
        """
        from p5_jax.serving import catalogue  # loads DuckDB

        rows = _rows(items)
        with self._changing:
            self.loaded = catalogue.amended(self.loaded, catalogue.changes_in(rows, self.loaded.catalogue))

    def _predict(self, wanted: Sequence[str], result: Callable[[Line], Any], **given: Any) -> Any:
        loaded = self.loaded
        template = prompt_for(loaded, wanted, [name for name, value in given.items() if value is not None])
        return _call(ServingOptions(loaded.answerer(), template, Filters()), result, **given)

    def _list_options(
        self,
        k: int | None,
        rules: Mapping[str, Any],
        allowed: Iterable[Id] | None = None,
        excluded: Iterable[Id] | None = None,
        hide_seen: bool | None = None,
        prior: bool | None = None,
        usual: int | None = TOP_K,
    ) -> ServingOptions:
        loaded = self.loaded  # read once, since another thread may be adding items
        for name in sorted(rules.keys() - Rules.__annotations__.keys()):
            raise unknown("argument", name, Rules.__annotations__)
        lists = [
            None if x is None else _ids(name, x) for name, x in (("allowed", allowed), ("excluded", excluded))
        ]
        filters = Filters.of(loaded.catalogue, loaded.hide_seen, usual, *lists)
        options = Request.of({"k": k, "hide_seen": hide_seen, **rules}).options
        return ServingOptions(loaded.answerer(prior), None, options.added_to(filters, loaded.catalogue))


def _call(options: ServingOptions, result: Callable[[Line], Any], **given: Any) -> Any:
    given = {name: _plain(name, value) for name, value in given.items()}
    many = {name: list(value) for name, value in given.items() if _is_many(name, value)}
    if len(sizes := {len(values) for values in many.values()}) > 1:
        raise P5Error(f"{' and '.join(many)} must be equally long.")
    requests = [given | {name: x[i] for name, x in many.items()} for i in range(max(sizes, default=1))]
    lines = []
    for start in range(0, len(requests), _BLOCK):
        lines += respond(options, requests[start : start + _BLOCK])
    for number, line in enumerate(lines):
        if "error" in line:
            raise P5Error(f"Input {number}: {line['error']}" if many else line["error"])
    return list(map(result, lines)) if many else result(lines[0])


def _plain(name: str, value: Any) -> Any:
    """NumPy's, pandas', Polars' and Arrow's arrays as lists. A table would be read as its column names."""
    if hasattr(value, "columns") or isinstance(value, Mapping):
        raise P5Error(f"{name} takes one column's values, not a whole {type(value).__name__}.")
    if getattr(getattr(value, "dtype", None), "kind", None) == "M":  # as a list, nanoseconds are bare numbers
        value = np.asarray(value, "M8[us]")
    return as_list(value)


def _rows(items: Any) -> list[Mapping[str, Any]]:
    if isinstance(items, Mapping):
        return [items]
    if isinstance(items, str) or hasattr(items, "__arrow_c_stream__") or not isinstance(items, Iterable):
        return as_arrow(items, "the new items").to_pylist()
    return list(items)


def _is_list(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | Mapping)


def _is_many(name: str, value: Any) -> bool:
    return _is_list(value) and (
        name not in ("history", "events", "items", "candidates") or any(map(_is_list, value))
    )


def _ids(name: str, values: Iterable[Any]) -> list[str]:
    values = _plain(name, values)
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise P5Error(f"{name} must be a list of item IDs.")
    return [checked_id(name, value) for value in values]


def _recommendation(line: Line) -> Recommendation:
    return Recommendation(**{name: line[name] for name in Recommendation.__annotations__ if name in line})
