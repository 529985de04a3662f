"""A trained run, to call from Python."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from p5_jax.answers.filters import Filters
from p5_jax.answers.kind import Line
from p5_jax.answers.rating import Rating
from p5_jax.checks import as_list, checked_value
from p5_jax.counts.item_text import TEXT_COLUMNS
from p5_jax.data.prepare.frames import Frame, as_arrow
from p5_jax.errors import P5Error
from p5_jax.paths import as_path, resolved
from p5_jax.prompts.templates import Template
from p5_jax.runs.loaded import LoadedRun
from p5_jax.serving.requests import checked_id
from p5_jax.serving.responses import ServingOptions, respond

Id = str | int
Ids = Id | Sequence[Id]  # one, or one for each input
Lists = Sequence[Id] | Sequence[Sequence[Id]]  # likewise
_BLOCK = 4096


@dataclasses.dataclass(frozen=True)
class Recommendation:
    """A list of items, with whatever in the request was unknown."""

    items: list[str]  # best first
    scores: list[float]
    unknown_user: bool = False
    unknown_items: Sequence[str] = ()  # in the history or candidates, and left out of them
    fallback: str | None = None  # "popularity", where no history was known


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
        self.loaded = LoadedRun(resolved(as_path(model_dir)), checkpoint)
        _ = self.loaded.weights  # read now, since a run that trains on deletes its old checkpoints

    def recommend(
        self,
        user: Ids | None = None,
        *,
        history: Lists | None = None,
        k: int = 10,
        allowed: Iterable[Id] | None = None,
        excluded: Iterable[Id] | None = None,
        hide_seen: bool | None = None,
        prior: bool | None = None,
    ) -> Any:
        """The best `k` items for a known user, or after a history, oldest first."""
        only = None if allowed is None else _ids("allowed", allowed)
        never = None if excluded is None else _ids("excluded", excluded)
        filters = self._filters(k, hide_seen, only, never)
        return self._call(None, filters, prior, _recommendation, user_id=user, history=history)

    def rank(
        self,
        user: Ids | None = None,
        candidates: Lists = (),
        *,
        history: Lists | None = None,
        prior: bool | None = None,
    ) -> Any:
        """All of the candidates, best first."""
        given = {"user_id": user, "history": history, "candidates": candidates}
        return self._call(None, Filters(), prior, _recommendation, **given)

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

    def ask(self, question: str | Sequence[str], *, prompt: str | None = None, k: int = 10) -> Any:
        """The model reads the question's own words. `prompt`, or the nearest one, sets the decoding."""
        template = self.loaded.template(prompt) if prompt else None
        return self._call(template, self._filters(k), None, dict, inputs=question)

    def add_items(self, items: Mapping[str, Any] | Iterable[Mapping[str, Any]] | Frame) -> None:
        """Makes new items known by their title, brand and categories, here but not in the run's folder.

        Takes a dict with `item_id`, a list of them, or a pandas, Polars or Arrow table.
        """
        from p5_jax.data.prepare import additions  # loads DuckDB

        if not self.loaded.run.spec.item_words:
            raise P5Error("This run's items have no vectors from text, so it cannot take new ones.")
        rows = list(map(additions.named, _rows(items)))
        if not all("item_id" in row for row in rows):
            raise P5Error("Each added item needs an item_id.")
        ids = _ids("item_id", [row["item_id"] for row in rows])
        self.loaded = self.loaded.on(additions.with_items(self.loaded.builder.data, ids, rows, TEXT_COLUMNS))

    def _predict(self, wanted: Sequence[str], result: Callable[[Line], Any], **given: Any) -> Any:
        """By the best trained prompt that gives this answer from what is given."""
        fields = {name for name, value in given.items() if value is not None and name != "user_id"}
        if "item_id" in given:
            fields.add("item")
        template = self.loaded.run.builder.mixture.best_prompt(wanted, fields)
        if template is None:
            raise P5Error(f"This run learnt no prompt that gives the {wanted[0]} from these arguments.")
        return self._call(template, Filters(), None, result, **given)

    def _filters(self, k: int, hide_seen: bool | None = None, *lists: list[str] | None) -> Filters:
        hide_seen = self.loaded.hide_seen if hide_seen is None else hide_seen
        return Filters.of(self.loaded.builder.data, hide_seen, checked_value("k", k, int), *lists)

    def _call(
        self, template: Template | None, filters: Filters, prior: bool | None, result: Any, **given: Any
    ) -> Any:
        given = {name: _plain(name, value) for name, value in given.items()}
        many = {name: list(value) for name, value in given.items() if _is_many(name, value)}
        if len(sizes := {len(values) for values in many.values()}) > 1:
            raise P5Error(f"{' and '.join(many)} must be equally long.")
        requests = [given | {name: x[i] for name, x in many.items()} for i in range(max(sizes, default=1))]
        options, lines = ServingOptions(self.loaded.answerer(prior), template, filters), []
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
    return as_list(value)


def _rows(items: Any) -> list[Mapping[str, Any]]:
    if isinstance(items, Mapping):
        return [items]
    if isinstance(items, str) or hasattr(items, "__arrow_c_stream__") or not isinstance(items, Iterable):
        return as_arrow(items, "the new items").to_pylist()
    return list(items)


def _is_list(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str)


def _is_many(name: str, value: Any) -> bool:
    return _is_list(value) and (name not in ("history", "candidates") or any(map(_is_list, value)))


def _ids(name: str, values: Iterable[Any]) -> list[str]:
    values = _plain(name, values)
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise P5Error(f"{name} must be a list of item IDs.")
    return [checked_id(name, value) for value in values]


def _recommendation(line: Line) -> Recommendation:
    return Recommendation(**{name: line[name] for name in Recommendation.__annotations__ if name in line})
