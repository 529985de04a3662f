"""Answers a block of requests: picks each one's prompt, and says what could not be found or done."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from p5_jax.decoding.job import Job, Line
from p5_jax.errors import P5Error
from p5_jax.prompts import examples
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.templates import Answer, Template
from p5_jax.ragged import Ragged
from p5_jax.serving.questions.intent import nearest_template
from p5_jax.serving.questions.question import Question
from p5_jax.serving.questions.reading import Reading, read_as
from p5_jax.serving.requests import Request, Resolved, needs_item

_MOST_CELLS = 1 << 22  # of one group's padded lists


def answer(job: Job, given: Sequence[Mapping[str, Any] | P5Error], template: Template | None) -> list[Line]:
    """A line for each request, with "error" for one that cannot be answered.

    With no `template`, a request gets a ranking prompt, or if it is free text, the nearest trained one.
    """
    lines: list[Line] = [{} for _ in given]
    requests = []
    for line, one in zip(lines, given, strict=True):
        try:
            if isinstance(one, P5Error):
                raise one
            requests.append(request := Request.of(one))
            line |= {
                name: getattr(request, name)
                for name in ("id", "user_id", "item_id")
                if getattr(request, name)
            }
            if "inputs" in request.texts:
                line["inputs"] = request.texts["inputs"]
        except P5Error as error:
            requests.append(Request())
            if isinstance(one, Mapping) and isinstance(one.get("id"), str | int):
                line["id"] = str(one["id"]).encode(errors="replace").decode()
            line["error"] = str(error)
    block = _Block(job, requests, template)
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
    return lines


_Route = tuple[Callable[[Template, bool, np.ndarray], list[Line]], Template, bool]


def _fill(lines: list[Line], route: _Route, members: np.ndarray, most: int) -> None:
    """A group that is too large, or holds a prompt that does not fit, is answered in halves."""
    function, template, listed = route
    if len(members) <= most:
        try:
            for index, found in zip(members, function(template, listed, members), strict=True):
                lines[index] |= found
            return
        except P5Error as error:
            if len(members) == 1:
                lines[members[0]]["error"] = str(error)
                return
    for half in np.array_split(members, 2):
        _fill(lines, route, half, most)


class _Block:
    def __init__(self, job: Job, requests: Sequence[Request], template: Template | None) -> None:
        self._job, self._requests, self._template = job, requests, template
        self._builder = job.ranker.predictor.builder
        self._found = Resolved(self._builder, requests)
        self._ranking = {named: self._builder.mixture.ranking_prompt(named) for named in (False, True)}
        self._readings: dict[int, Reading] = {}
        self._understood: dict[int, Line] = {}

    def notes(self, index: int) -> Line:
        unknown_user = self._requests[index].user_id is not None and bool(self._found.user[index] < 0)
        notes = {"unknown_user": unknown_user, "unknown_items": self._found.unknown_items[index]}
        return {name: value for name, value in notes.items() if value}

    def most_rows(self, members: Sequence[int]) -> int:
        lists = (self._found.history, self._found.candidates, self._found.excluded)
        return max(1, _MOST_CELLS // max(1, *(int(one.lengths[members].max()) for one in lists)))

    def route(self, index: int) -> _Route:
        request, found, scoring = self._requests[index], self._found, self._job.mode == "score"
        if "inputs" in request.texts:
            return self._read(index)
        known_user, listed = found.user[index] >= 0, request.candidates is not None
        template = self._template or self._ranking[bool(known_user)] or self._ranking[True]
        if template is None:
            raise P5Error("This run was trained on no prompt that ranks all items. Name another prompt.")
        fields = template.fields - {"is_item"} if scoring else template.input_fields
        if listed and template.answer_field == "is_item" and not scoring:
            fields = frozenset(name for name in fields if not needs_item(frozenset([name])))
        request.check(fields, template.id)
        if scoring and template.answer is Answer.RATING and request.rating is not None:
            self._builder.vocabulary.scale.check(request.rating)
        if needs_item(fields) and found.item[index] < 0:
            raise P5Error(f"The run's data has no item {request.item_id!r}.")
        if template.answer is Answer.ITEM and not scoring:
            if request.user_id is None and request.history is None:
                raise P5Error("A request for items needs a user_id or a history.")
            if not found.history.lengths[index] and not (known_user and "history" not in fields):
                return self._popular, template, listed
        return self._templated, template, listed

    def _templated(self, template: Template, listed: bool, index: np.ndarray) -> list[Line]:
        found = self._found
        return self._job.answers(template, found.records(template, index), listed, found.excluded.take(index))

    def _popular(self, _: Template, listed: bool, index: np.ndarray) -> list[Line]:
        candidates = self._found.candidates.take(index) if listed else None
        return [
            line | {"fallback": "popularity"}
            for line in self._job.popular(candidates, self._found.excluded.take(index))
        ]

    def _read(self, index: int) -> _Route:
        request = self._requests[index]
        if request.history is not None or request.candidates is not None:
            raise P5Error("A free prompt names its own history and candidates, in its text.")
        if self._job.mode == "score" and "targets" not in request.texts:
            raise P5Error("A free prompt needs targets to be scored.")
        question = Question(self._builder, request.texts["inputs"])
        template = self._template or nearest_template(self._builder, question)
        reading = read_as(self._builder, question, template, request.texts.get("targets"))
        user, has_history = reading.case.user[0], reading.case.history.lengths[0]
        is_personal = template.input_fields & {"user", "name", "history"} and "review" not in template.fields
        is_other = user != self._found.user[index] if user >= 0 else not has_history
        if request.user_id and is_personal and is_other:
            raise P5Error(f"A free prompt names its own user, in its text: write user_{request.user_id}.")
        self._readings[index], self._understood[index] = reading, self._account(question, reading)
        return self._free, template, bool(reading.case.candidates.lengths[0])

    def _account(self, question: Question, reading: Reading) -> Line:
        """What a question's words were taken to mean, beyond its IDs."""
        ids, found = self._builder.data.items["item_id"], {}
        if question.titled_items:
            found["titled_items"] = ids.take(question.titled_items).to_pylist()
        for name, keywords in (("keywords", reading.case.keywords.tolist()[0]), ("without", reading.without)):
            if keywords:
                found[name] = [self._builder.sampler.keywords.words[number] for number in keywords]
        return found

    def _free(self, template: Template, listed: bool, index: np.ndarray) -> list[Line]:
        readings = [self._readings[i] for i in index]
        prompts = examples.stack([reading.prompts for reading in readings])
        if self._job.mode == "score":
            return self._job.scores(prompts, Ragged.from_lists([reading.targets for reading in readings]))
        excluded = self._found.excluded.take(index)
        if any(reading.without for reading in readings):
            unwanted = [
                self._builder.sampler.keywords.holders(reading.without).tolist() for reading in readings
            ]
            excluded = Ragged.join([excluded, Ragged.from_lists(unwanted)])
        records = RecordBatch.stack([reading.case for reading in readings])
        lines = self._job.predictions(template, prompts, records, listed, excluded)
        return [
            {"prompt": template.id, "family": template.family, **self._understood[i], **line}
            for i, line in zip(index, lines, strict=True)
        ]
