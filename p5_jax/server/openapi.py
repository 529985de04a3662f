"""The server's description in OpenAPI, from the same table of calls that it answers by."""

import importlib.metadata
from collections.abc import Sequence
from typing import Any

from p5_jax.answers.conditions import OPERATORS
from p5_jax.answers.filters import MOST_ITEMS
from p5_jax.server import lookup
from p5_jax.server.calls import CALLS, Call

Schema = dict[str, Any]
_TEXT, _NUMBER, _FLAG, _OBJECT = ({"type": name} for name in ("string", "number", "boolean", "object"))
_ID, _TIME = {"type": ["string", "integer"]}, {"type": ["string", "number"]}


def _list(entry: Schema) -> Schema:
    return {"type": "array", "items": entry}


def _object(properties: dict[str, Schema], required: Sequence[str] = ()) -> Schema:
    return {**_OBJECT, "properties": properties, "required": list(required), "additionalProperties": False}


def _described(**fields: tuple[Schema, str]) -> dict[str, Schema]:
    return {name: {**schema, "description": text} for name, (schema, text) in fields.items()}


_EVENTS = _list({"anyOf": [_ID, _object({"item_id": _ID, "event": _TEXT, "time": _TIME}, ["item_id"])]})
_BOOST = _object({"where": _OBJECT, "by": {**_NUMBER, "exclusiveMinimum": 0}}, ["where", "by"])
_ASKED = _described(
    id=(_ID, "A label of your own, which is copied to the answer."),
    user_id=(_ID, "A user, whose stored history is used."),
    item_id=(_ID, "An item."),
    history=(_EVENTS, "Replaces the stored history. Each entry is an ID, or an item_id, event and time."),
    events=(_EVENTS, "What happened after the history, in the same form."),
    time=(_TIME, "When the list is wanted, in ISO 8601 or in seconds since 1970."),
    items=(_list(_ID), "Items, such as those in a basket."),
    candidates=(_list(_ID), "The only items to rank."),
    k=({"type": "integer", "minimum": 1, "maximum": MOST_ITEMS}, "The length of the list."),
    where=(_OBJECT, f"Conditions on item columns, with the operators {', '.join(OPERATORS)}."),
    boost=({"anyOf": [_BOOST, _list(_BOOST)]}, "Multiplies the odds of the items that meet a condition."),
    cap=(
        {**_OBJECT, "additionalProperties": {"type": "integer"}},
        "The most items for each value of a column.",
    ),
    allowed=(_list(_ID), "The only items that may be listed."),
    exclude=(_list(_ID), "Items that must not be listed."),
    because=(_FLAG, "Whether each item names the history items that counted most for it."),
    hide_seen=(_FLAG, "Whether the history's items are left out. By default, as validation decided."),
    prior=(_FLAG, "Whether counted scores are added to the model's. By default, as validation decided."),
    rating=(_NUMBER, "The rating to explain."),
    feature=(_TEXT, "The feature to write about."),
    review=(_TEXT, "A review."),
    question=(_TEXT, "Names a user as user_ID, and items as item_ID or by their titles."),
    prompt=(_TEXT, "The ID of the prompt to read the question as. By default, the nearest."),
    text=(_TEXT, "Words of an ID, a name, a title or a brand."),
)
_LISTED = _described(
    items=(_list(_TEXT), "Best first."),
    scores=(_list(_NUMBER), "Comparable only within the list."),
    because=(_list(_list(_TEXT)), "For each item, the history items that counted most for it."),
    unknown_items=(_list(_TEXT), "Items in the request that the catalogue lacks, and that were left out."),
    fallback=(_TEXT, "Is popularity where nothing was known to go by."),
)
_PREDICTED = _described(prediction=({"type": ["string", "number"]}, "The rating, the choice or the text."))
_WRITTEN = _described(
    quoted=(_FLAG, "Whether the text is a reviewer's own."),
    evidence=(_list(_OBJECT), "The item_id and text of each review sentence that it drew on."),
)
_UNKNOWN = _described(unknown_user=(_FLAG, "Is true where the run does not know the user."))
_REFUSALS = {
    "400": "The body is not a JSON object.",
    "401": "The token is missing or wrong.",
    "413": "The body is too large.",
    "422": "The request cannot be answered.",
    "503": "The server is starting or overloaded.",
}


def document() -> Schema:
    paths = {f"/{name}": _of_call(call) for name, call in CALLS.items()}
    rows = _described(items=(_list(_OBJECT), "Each has an item_id, and the columns to set."))
    counts = _described(added=(_NUMBER, "New items."), updated=(_NUMBER, "Known items."))
    example = {"items": [{"item_id": "sku-4", "stock": 0}]}
    paths["/items"] = _post(
        "Adds new items and updates known ones", _object(rows, ["items"]), example, counts
    )
    swapped = _described(swapped=(_FLAG, "Whether anything had changed."))
    paths["/reload"] = _post("Takes up a newer run, data set or file of items now", _object({}), {}, swapped)
    found = _described(
        users=(_list(_TEXT), "Users that match the text."),
        items=(_list(_TEXT), "Items that match the text."),
        history=(_EVENTS, "The user's latest stored events."),
        rows=(_list(_OBJECT), "The columns of every item that is named."),
    )
    asked = _object({name: _ASKED[name] for name in lookup.FIELDS})
    paths["/lookup"] = _post("Finds users, items and histories", asked, {"text": "shampoo"}, found)
    for path, summary in (
        ("/health", "200 once every shape is compiled, and 503 before"),
        ("/info", "The run, its catalogue's columns, and why the last swap failed if it did"),
        ("/metrics", "Metrics for Prometheus"),
    ):
        paths[path] = {"get": {"summary": summary, "responses": {"200": {"description": summary}}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "p5 serve", "version": importlib.metadata.version("p5-jax")},
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{}, {"token": []}],
    }


def _of_call(call: Call) -> Schema:
    answered = {} if call.wanted else dict(_LISTED)
    answered |= (_PREDICTED if call.wanted or call.may_write else {}) | (_WRITTEN if call.may_write else {})
    answered |= _UNKNOWN if "user_id" in call.fields else {}
    return _post(
        call.summary, _object({x: _ASKED[x] for x in call.fields}, call.required), call.example, answered
    )


def _post(summary: str, asked: Schema, example: object, answered: dict[str, Schema]) -> Schema:
    def content(schema: Schema, **more: object) -> Schema:
        return {"content": {"application/json": {"schema": schema, **more}}}

    refusal = content({**_OBJECT, "properties": {"error": _TEXT}})
    responses = {"200": {"description": "The answer.", **content({**_OBJECT, "properties": answered})}}
    responses |= {status: {"description": text, **refusal} for status, text in _REFUSALS.items()}
    return {
        "post": {"summary": summary, "requestBody": content(asked, example=example), "responses": responses}
    }
