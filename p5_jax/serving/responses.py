"""Answers a block of requests: picks each one's prompt, and says what could not be found or done."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from p5_jax.answers.all_items import AllItems
from p5_jax.answers.answerer import Answerer
from p5_jax.answers.filters import Filters
from p5_jax.answers.kind import Line
from p5_jax.answers.kinds import KINDS, kind_of
from p5_jax.answers.ranking import Listed, YesNoRanked
from p5_jax.answers.rating import Rating
from p5_jax.errors import P5Error
from p5_jax.prompts import examples
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.templates import Template, needs_item
from p5_jax.ragged import Ragged
from p5_jax.serving.questions.intent import nearest_template
from p5_jax.serving.questions.question import Question
from p5_jax.serving.questions.reading import Reading, read_as
from p5_jax.serving.requests import Request, ResolvedRequests

_MOST_CELLS = 1 << 22  # of one group's padded lists
_ECHOED = ("id", "user_id", "item_id")
SCORE_COLUMNS = {"score": pa.float64()}
# All that a response can hold. Where kinds disagree on a column, it is text.
COLUMNS = {
    **dict.fromkeys((*_ECHOED, "inputs", "prompt", "family", "fallback", "error"), pa.string()),
    **dict.fromkeys(("unknown_items", "keywords", "without", "titled_items"), pa.list_(pa.string())),
    **{"line": pa.int64(), "unknown_user": pa.bool_(), **SCORE_COLUMNS},
    **{name: column for kind in KINDS for name, column in kind.columns.items()},
}
_Route = tuple[Callable[[Template, bool, np.ndarray], list[Line]], Template, bool]  # and whether it is listed


@dataclasses.dataclass(frozen=True)
class ServingOptions:
    """What is asked of every input of a call or a job."""

    answerer: Answerer
    template: Template | None  # None: a ranking prompt or, for free text, the nearest trained one
    filters: Filters
    scoring: bool = False  # the answer is the log-probability of the input's own target


def respond(options: ServingOptions, given: Sequence[Mapping[str, Any] | P5Error]) -> list[Line]:
    """A line for each request, with "error" for one that cannot be answered."""
    requests, lines = zip(*map(_checked, given), strict=True)
    block = _Block(options, requests)
    groups: dict[_Route, list[int]] = collections.defaultdict(list)
    for index, line in enumerate(lines):
        try:
            if "error" not in line:
                line |= block.notes(index)
                groups[block.route(index)].append(index)
        except P5Error as error:
            line["error"] = str(error)
    for route, members in groups.items():
        _fill(lines, route, np.array(members), block.most_rows(members))
    return list(lines)


def score_targets(answerer: Answerer, prompts: Examples, targets: Ragged) -> list[Line]:
    scores = answerer.predictor.likelihoods(prompts, targets)
    return [{"score": score} for score in scores.astype(float).round(5).tolist()]


def score_records(answerer: Answerer, template: Template, records: RecordBatch) -> list[Line]:
    builder = answerer.builder
    prompts, targets = builder.inputs(template, records)[0], builder.targets(template, records)[0]
    return score_targets(answerer, prompts, targets)


def _checked(given: Mapping[str, Any] | P5Error) -> tuple[Request, Line]:
    """The request, and the start of its line."""
    if isinstance(given, P5Error):
        return Request(), {"error": str(given)}
    try:
        request = Request.of(given)
    except P5Error as error:
        label = given.get("id")
        line = {"id": str(label).encode(errors="replace").decode()} if isinstance(label, str | int) else {}
        return Request(), line | {"error": str(error)}
    echoed = {name: getattr(request, name) for name in _ECHOED} | {"inputs": request.texts.get("inputs")}
    return request, {name: value for name, value in echoed.items() if value}


def _fill(lines: Sequence[Line], route: _Route, members: np.ndarray, most: int) -> None:
    """A group that is too large, or holds a prompt that does not fit, is answered in halves."""
    function, template, listed = route
    if len(members) <= most:
        try:
            for index, answer in zip(members, function(template, listed, members), strict=True):
                lines[index].update(answer)
            return
        except P5Error as error:
            if len(members) == 1:
                lines[members[0]]["error"] = str(error)
                return
    for half in np.array_split(members, 2):
        _fill(lines, route, half, most)


class _Block:
    def __init__(self, options: ServingOptions, requests: Sequence[Request]) -> None:
        self._answerer, self._builder, self._scoring = (
            options.answerer,
            options.answerer.builder,
            options.scoring,
        )
        self._requests, self._template = requests, options.template
        self._resolved = ResolvedRequests(self._builder, requests)
        self._filters = dataclasses.replace(options.filters, excluded=self._resolved.excluded)
        self._ranking = {named: self._builder.mixture.ranking_prompt(named) for named in (False, True)}
        self._readings: dict[int, Reading] = {}

    def notes(self, index: int) -> Line:
        unknown_user = self._requests[index].user_id is not None and bool(self._resolved.user[index] < 0)
        notes = {"unknown_user": unknown_user, "unknown_items": self._resolved.unknown_items[index]}
        return {name: value for name, value in notes.items() if value}

    def most_rows(self, members: Sequence[int]) -> int:
        lists = (self._resolved.history, self._resolved.candidates, self._resolved.excluded)
        return max(1, _MOST_CELLS // max(1, *(int(one.lengths[members].max()) for one in lists)))

    def route(self, index: int) -> _Route:
        request, resolved, scoring = self._requests[index], self._resolved, self._scoring
        if "inputs" in request.texts:
            return self._read(index)
        known_user, listed = resolved.user[index] >= 0, request.candidates is not None
        template = self._template or self._ranking[bool(known_user)] or self._ranking[True]
        if template is None:
            raise P5Error("This run was trained on no prompt that ranks all items. Name another prompt.")
        fields = template.fields - {"is_item"} if scoring else template.input_fields
        if listed and YesNoRanked.takes(template) and not scoring:
            fields = frozenset(name for name in fields if not needs_item([name]))
        request.check(fields, template.id)
        if scoring and Rating.takes(template) and request.rating is not None:
            self._builder.vocabulary.scale.check(request.rating)
        if needs_item(fields) and resolved.item[index] < 0:
            raise P5Error(f"The run's data has no item {request.item_id!r}.")
        if AllItems.takes(template) and not scoring:
            if request.user_id is None and request.history is None:
                raise P5Error("A request for items needs a user_id or a history.")
            if not resolved.history.lengths[index] and not (known_user and "history" not in fields):
                return self._popular, template, listed
        return self._templated, template, listed

    def _templated(self, template: Template, listed: bool, index: np.ndarray) -> list[Line]:
        records = self._resolved.records(template, index)
        if self._scoring:
            return score_records(self._answerer, template, records)
        kind = kind_of(self._builder, template, listed)
        return kind.serve(self._answerer, records, self._filters.take(index))

    def _popular(self, template: Template, listed: bool, index: np.ndarray) -> list[Line]:
        kind = (Listed if listed else AllItems)(self._builder, template)
        ranking = kind.popular(self._resolved.records(template, index), self._filters.take(index))
        return [line | {"fallback": "popularity"} for line in kind.lines(ranking)]

    def _read(self, index: int) -> _Route:
        request = self._requests[index]
        if request.history is not None or request.candidates is not None:
            raise P5Error("A free prompt names its own history and candidates, in its text.")
        if self._scoring and "targets" not in request.texts:
            raise P5Error("A free prompt needs targets to be scored.")
        question = Question(self._builder, request.texts["inputs"])
        template = self._template or nearest_template(self._builder, question)
        reading = read_as(self._builder, question, template, request.texts.get("targets"))
        self._readings[index] = reading
        user, has_history = reading.record.user[0], reading.record.history.lengths[0]
        is_personal = template.input_fields & {"user", "name", "history"} and "review" not in template.fields
        is_other = user != self._resolved.user[index] if user >= 0 else not has_history
        if request.user_id and is_personal and is_other:
            raise P5Error(f"A free prompt names its own user, in its text: write user_{request.user_id}.")
        return self._free, template, bool(reading.record.candidates.lengths[0]) and Listed.takes(template)

    def _free(self, template: Template, listed: bool, index: np.ndarray) -> list[Line]:
        readings = [self._readings[i] for i in index]
        prompts = examples.stack([reading.prompts for reading in readings])
        if self._scoring:
            return score_targets(self._answerer, prompts, Ragged.from_lists([x.targets for x in readings]))
        unwanted = Ragged.from_lists([reading.unwanted_items for reading in readings])
        excluded = Ragged.join([self._resolved.excluded.take(index), unwanted])
        filters = dataclasses.replace(self._filters, excluded=excluded)
        records = RecordBatch.stack([reading.record for reading in readings])
        lines = kind_of(self._builder, template, listed).serve(self._answerer, records, filters, prompts)
        chosen = {"prompt": template.id, "family": template.family}
        return [chosen | reading.understood | line for reading, line in zip(readings, lines, strict=True)]
