"""The questions that the server answers: each one's fields, and how a batch of them reaches `respond`."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from p5_jax.answers.filters import Filters
from p5_jax.answers.kind import Line
from p5_jax.answers.rating import Rating
from p5_jax.answers.related import RELATED
from p5_jax.errors import P5Error
from p5_jax.runs.loaded import LoadedRun
from p5_jax.serving.requests import LIST_FIELDS, TOP_K, check_only, named
from p5_jax.serving.responses import ServingOptions, prompt_for, respond
from p5_jax.serving.values import checked_flag, checked_text

Body = Mapping[str, Any]
_WHO = ("user_id", "history", "events", "time")


@dataclasses.dataclass(frozen=True)
class Call:
    """One path that takes a POST."""

    name: str
    summary: str
    required: tuple[str, ...]
    optional: tuple[str, ...]
    example: Body
    wanted: tuple[str, ...] = ()  # the target fields of the prompts that answer it, if it gives no list
    may_write: bool = False  # text, which is slow, and so must not hold up the lists

    @property
    def fields(self) -> tuple[str, ...]:
        return (*self.required, *self.optional, "id")


CALLS = {
    call.name: call
    for call in (
        Call(
            "recommend",
            "The best items for a user_id, or after a history",
            (),
            (*_WHO, *LIST_FIELDS, "hide_seen", "prior"),
            {"user_id": "c17", "k": 5, "where": {"stock": {"gt": 0}}},
        ),
        Call("similar", "Alternatives to an item", ("item_id",), LIST_FIELDS, {"item_id": "sku-4"}),
        Call(
            "together", "What goes with some items", ("items",), LIST_FIELDS, {"items": ["sku-4", "sku-90"]}
        ),
        Call(
            "rank",
            "Your own candidates, best first",
            ("candidates",),
            (*_WHO, *LIST_FIELDS, "prior"),
            {"user_id": "c17", "candidates": ["sku-1", "sku-2"]},
        ),
        Call(
            "rate",
            "The rating that a user is expected to give an item",
            ("item_id",),
            ("user_id",),
            {"user_id": "c17", "item_id": "sku-4"},
            tuple(Rating.fields),
        ),
        Call(
            "explain",
            "A sentence on what a user would think of an item",
            ("item_id",),
            ("user_id", "rating", "feature"),
            {"user_id": "c17", "item_id": "sku-4"},
            ("explanation",),
            may_write=True,
        ),
        Call(
            "summarize",
            "A review in a few words",
            ("review",),
            ("user_id",),
            {"review": "It broke on the first day."},
            ("summary",),
            may_write=True,
        ),
        Call(
            "ask",
            "A question in words",
            ("question",),
            (*LIST_FIELDS, "prompt"),
            {"question": "I want a shampoo for user_c17"},
            may_write=True,
        ),
    )
}


def answer(loaded: LoadedRun, asked: Sequence[tuple[Call, Body]]) -> list[Line]:
    """A line for each body, with "error" for one that cannot be answered."""
    lines: list[Line] = [{} for _ in asked]
    groups: dict[tuple[str, str | None, bool | None], dict[int, Body]] = collections.defaultdict(dict)
    for place, (call, body) in enumerate(asked):
        try:
            request, prompt, prior = _read(loaded, call, body)
            groups[call.name, prompt, prior][place] = request
        except P5Error as error:
            lines[place] = {"error": str(error)}
    for (name, prompt, prior), requests in groups.items():
        try:
            found = respond(_options(loaded, name, prompt, prior), list(requests.values()))
        except P5Error as error:
            found = [{"error": str(error)} for _ in requests]
        for place, line in zip(requests, found, strict=True):
            lines[place] = line
    return lines


def _read(loaded: LoadedRun, call: Call, body: Body) -> tuple[Body, str | None, bool | None]:
    """The request, and apart from it the prompt and the choice of prior, which a batch shares."""
    shared = {name: body[name] for name in ("prompt", "prior") if body.get(name) is not None}
    request = named({name: value for name, value in body.items() if name not in ("prompt", "prior")})
    given = {"question" if name == "inputs" else name for name in [*request, *shared]}
    check_only(given, call.fields, f"/{call.name}")
    for name in (name for name in call.required if name not in given):
        raise P5Error(f"/{call.name} needs {name}.")
    prompt = checked_text("prompt", shared["prompt"])[:100] if "prompt" in shared else None
    if call.wanted:
        prompt = prompt_for(loaded, call.wanted, given - {"id"}).id
    return request, prompt, checked_flag("prior", shared["prior"]) if "prior" in shared else None


def _options(loaded: LoadedRun, name: str, prompt: str | None, prior: bool | None) -> ServingOptions:
    filters = Filters(loaded.hide_seen, count=None if name == "rank" else TOP_K)
    template, related = loaded.template(prompt) if prompt else None, name if name in RELATED else None
    return ServingOptions(
        loaded.answerer(prior), template, filters, related=related, catalogue=loaded.catalogue
    )
