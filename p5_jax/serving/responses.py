"""Answers a block of requests: picks each one's prompt, and says what could not be found or done."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from p5_jax.answers.all_items import AllItems
from p5_jax.answers.answerer import Answerer
from p5_jax.answers.filters import Filters
from p5_jax.answers.kind import Line
from p5_jax.answers.kinds import KINDS, kind_of
from p5_jax.answers.ranking import BECAUSE_COLUMN, Listed, YesNoRanked
from p5_jax.answers.rating import Rating
from p5_jax.answers.related import RELATED, related
from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error
from p5_jax.prompts import examples
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.templates import Template, needs_item
from p5_jax.ragged import Ragged
from p5_jax.runs.loaded import LoadedRun
from p5_jax.serving.questions.intent import nearest_template
from p5_jax.serving.questions.question import Question
from p5_jax.serving.questions.reading import Reading, read_as
from p5_jax.serving.requests import (
    LIST_FIELDS,
    NO_OPTIONS,
    ListOptions,
    Request,
    ResolvedRequests,
    check_only,
)

_MOST_CELLS = 1 << 22  # of one group's padded lists
_ECHOED = ("id", "user_id", "item_id")
SCORE_COLUMNS = {"score": pa.float64()}
# All that a response can hold. Where kinds disagree on a column, it is text.
COLUMNS = {
    **dict.fromkeys((*_ECHOED, "inputs", "prompt", "family", "fallback", "error"), pa.string()),
    **dict.fromkeys(("unknown_items", "keywords", "without", "titled_items"), pa.list_(pa.string())),
    **{"line": pa.int64(), "unknown_user": pa.bool_(), **SCORE_COLUMNS},
    **{name: column for kind in KINDS for name, column in kind.columns.items()},
    **BECAUSE_COLUMN,
}


class _Route(NamedTuple):
    """Requests with the same route are answered together."""

    function: Callable[[Any, np.ndarray], list[Line]]  # of the route and the requests' places
    options: ListOptions
    template: Any = None  # a Template, unless the list is one of related items
    is_listed: bool = False


@dataclasses.dataclass(frozen=True)
class ServingOptions:
    """What is asked of every input of a call or a job."""

    answerer: Answerer
    template: Template | None  # None: a ranking prompt or, for free text, the nearest trained one
    filters: Filters
    scoring: bool = False  # the answer is the log-probability of the input's own target
    related: str | None = None  # "similar" or "together", in place of any prompt
    catalogue: Dataset | None = None  # that rules read, if it is newer than the answerer's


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


def prompt_for(loaded: LoadedRun, wanted: Sequence[str], given: Iterable[str]) -> Template:
    """The best trained prompt that gives one of the `wanted` fields, from a request with the `given` ones."""
    fields = {"item" if name == "item_id" else name for name in given if name != "user_id"}
    if (template := loaded.run.builder.mixture.best_prompt(wanted, fields)) is None:
        raise P5Error(f"This run learnt no prompt that gives the {wanted[0]} from these arguments.")
    return template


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
    if len(members) <= most:
        try:
            for index, answer in zip(members, route.function(route, members), strict=True):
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
        self._options, self._requests = options, requests
        self._answerer, self._builder = options.answerer, options.answerer.builder
        self._resolved = ResolvedRequests(self._builder, requests)
        self._filters = {NO_OPTIONS: options.filters}
        self._readings: dict[int, Reading] = {}

    @cached_property
    def _ranking(self) -> dict[bool, Template | None]:
        return {named: self._builder.mixture.ranking_prompt(named) for named in (False, True)}

    def notes(self, index: int) -> Line:
        unknown_user = self._requests[index].user_id is not None and bool(self._resolved.user[index] < 0)
        notes = {"unknown_user": unknown_user, "unknown_items": self._resolved.unknown_items[index]}
        return {name: value for name, value in notes.items() if value}

    def most_rows(self, members: Sequence[int]) -> int:
        lists = (self._resolved.history, self._resolved.candidates, self._resolved.excluded)
        return max(1, _MOST_CELLS // max(1, *(int(one.lengths[members].max()) for one in lists)))

    def route(self, index: int) -> _Route:
        request, options = self._requests[index], self._options
        if index in self._resolved.faults:
            raise self._resolved.faults[index]
        if request.options not in self._filters:
            catalogue = options.catalogue or self._builder.data
            self._filters[request.options] = request.options.added_to(options.filters, catalogue)
        if options.related:
            return self._related_route(index, RELATED[options.related].field)
        if request.items is not None:
            raise P5Error("items is for together. A list for a user takes a history, or events.")
        return self._read(index) if "inputs" in request.texts else self._templated_route(index)

    def _filters_of(self, route: _Route, index: np.ndarray, *more: Ragged) -> Filters:
        excluded = self._resolved.excluded.take(index)
        excluded = Ragged.join([excluded, *more]) if more else excluded
        return dataclasses.replace(self._filters[route.options], excluded=excluded)

    def _templated_route(self, index: int) -> _Route:
        request, resolved, scoring = self._requests[index], self._resolved, self._options.scoring
        known_user, listed = resolved.user[index] >= 0, request.candidates is not None
        template = self._options.template or self._ranking[bool(known_user)] or self._ranking[True]
        if template is None:
            raise P5Error("This run was trained on no prompt that ranks all items. Name another prompt.")
        fields = template.fields - {"is_item"} if scoring else template.input_fields
        ranks_by_yes = listed and YesNoRanked.takes(template) and not scoring
        if ranks_by_yes:
            fields = frozenset(name for name in fields if not needs_item([name]))
        request.check(fields, template.id)
        if scoring and Rating.takes(template) and request.rating is not None:
            self._builder.vocabulary.scale.check(request.rating)
        if needs_item(fields) and resolved.item[index] < 0:
            raise _no_item(request)
        if AllItems.takes(template) and not scoring:
            if request.user_id is None and request.history is None and not request.events:
                raise P5Error("A request for items needs a user_id or a history.")
            if not resolved.history.lengths[index] and not (known_user and "history" not in fields):
                return _Route(self._popular, request.options, template, listed)
        elif request.options != NO_OPTIONS and not ranks_by_yes:
            raise P5Error(f"Prompt {template.id} gives no list here, so k and rules have no effect.")
        return _Route(self._templated, request.options, template, listed)

    def _templated(self, route: _Route, index: np.ndarray) -> list[Line]:
        records = self._resolved.records(route.template, index)
        if self._options.scoring:
            return score_records(self._answerer, route.template, records)
        kind = kind_of(self._builder, route.template, route.is_listed)
        return kind.serve(self._answerer, records, self._filters_of(route, index))

    def _popular(self, route: _Route, index: np.ndarray) -> list[Line]:
        kind = (Listed if route.is_listed else AllItems)(self._builder, route.template)
        records = self._resolved.records(route.template, index)
        return kind.serve_popular(records, self._filters_of(route, index))

    def _related_route(self, index: int, field: str) -> _Route:
        request, name = self._requests[index], self._options.related
        if getattr(request, field) is None:
            raise P5Error(f"A request for {name} needs {field}.")
        check_only(request.given, [field, *LIST_FIELDS, "id"], f"a request for {name}")
        if field == "item_id" and self._resolved.item[index] < 0:
            raise _no_item(request)
        return _Route(self._related, request.options)

    def _related(self, route: _Route, index: np.ndarray) -> list[Line]:
        item = self._resolved.item[index, None]
        given = Ragged.join([Ragged.from_matrix(item, item >= 0), self._resolved.items.take(index)])
        return related(self._answerer, self._options.related or "").serve(
            given, self._filters_of(route, index)
        )

    def _read(self, index: int) -> _Route:
        request, options = self._requests[index], self._options
        if request.history is not None or request.candidates is not None or request.events:
            raise P5Error("A free prompt names its own history and candidates, in its text.")
        if "time" in request.given:
            raise P5Error("A free prompt takes no time.")
        if options.scoring and "targets" not in request.texts:
            raise P5Error("A free prompt needs targets to be scored.")
        question = Question(self._builder, request.texts["inputs"])
        template = options.template or nearest_template(self._builder, question)
        reading = read_as(self._builder, question, template, request.texts.get("targets"))
        self._readings[index] = reading
        user, has_history = reading.record.user[0], reading.record.history.lengths[0]
        is_personal = template.input_fields & {"user", "name", "history"} and "review" not in template.fields
        is_other = user != self._resolved.user[index] if user >= 0 else not has_history
        if request.user_id and is_personal and is_other:
            raise P5Error(f"A free prompt names its own user, in its text: write user_{request.user_id}.")
        listed = bool(reading.record.candidates.lengths[0]) and Listed.takes(template)
        return _Route(self._free, request.options, template, listed)

    def _free(self, route: _Route, index: np.ndarray) -> list[Line]:
        readings, template = [self._readings[i] for i in index], route.template
        prompts = examples.stack([reading.prompts for reading in readings])
        if self._options.scoring:
            return score_targets(self._answerer, prompts, Ragged.from_lists([x.targets for x in readings]))
        filters = self._filters_of(route, index, Ragged.from_lists([x.unwanted_items for x in readings]))
        records = RecordBatch.stack([reading.record for reading in readings])
        kind = kind_of(self._builder, template, route.is_listed)
        lines = kind.serve(self._answerer, records, filters, prompts)
        chosen = {"prompt": template.id, "family": template.family}
        return [chosen | reading.understood | line for reading, line in zip(readings, lines, strict=True)]


def _no_item(request: Request) -> P5Error:
    return P5Error(f"The run's data has no item {request.item_id!r:.100}.")
