"""What the page needs besides lists: users and items by their words, a user's history, and items' rows."""

import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p5_jax.data.dataset import Dataset
from p5_jax.data.matching import numbers
from p5_jax.errors import unknown
from p5_jax.server.calls import Body
from p5_jax.serving import values

FIELDS = ("text", "user_id", "items")
_FOUND, _HISTORY, _MOST_WORDS, _MOST_ROWS = 8, 200, 10, 5000


def look_up(data: Dataset, body: Body) -> dict[str, Any]:
    """`rows` has the columns of every item that is asked for or named in the answer."""
    for name in sorted(body.keys() - set(FIELDS)):
        raise unknown("field", name[:100], FIELDS)
    found: dict[str, Any] = {}
    items = numbers(data, "item", values.checked_ids("items", body.get("items") or ())[:_MOST_ROWS]).tolist()
    if (text := body.get("text")) is not None:
        text = values.checked_text("text", text).strip()
        users = _matching(
            data.users, ("user_id", "name"), text, np.where(data.guest, -1, np.diff(data.offsets))
        )
        titled = _matching(data.items, ("item_id", "title", "brand"), text, data.popularity)
        found["users"] = data.users["user_id"].take(users).to_pylist()
        found["items"] = data.items["item_id"].take(titled).to_pylist()
        items += titled.tolist()
    if (user_id := body.get("user_id")) is not None:
        (user,) = numbers(data, "user", [values.checked_id("user_id", user_id)])
        rows = np.arange(*data.offsets[user : user + 2])[-_HISTORY:] if user >= 0 else np.zeros(0, int)
        found["history"] = [_event(data, row) for row in rows.tolist()]
        items += data.item[rows].tolist()
    known = np.array(sorted(set(items) - {-1}), int)
    return found | {"rows": data.items.take(known).to_pylist()}


def _matching(table: pa.Table, columns: tuple[str, ...], text: str, weight: np.ndarray) -> np.ndarray:
    """The weightiest rows that have every word, after any whose ID is the whole text."""
    cells = [table[name].cast(pa.string()).fill_null("") for name in columns if name in table.column_names]
    joined, has_all = pc.utf8_lower(pc.binary_join_element_wise(*cells, " ")), weight >= 0
    for word in text.lower().split()[:_MOST_WORDS]:
        has_all &= pc.match_substring(joined, word).to_numpy()
    rows = np.flatnonzero(has_all)
    is_exact = pc.equal(cells[0], text).to_numpy()[rows]
    return rows[np.lexsort((-weight[rows], ~is_exact))[:_FOUND]]


def _event(data: Dataset, row: int) -> dict[str, Any]:
    """As a request's history would give it."""
    event = {"item_id": data.items["item_id"][data.item[row]].as_py()}
    if data.is_return[row] or data.event is not None:
        event["event"] = "return" if data.event is None else data.event_names[data.event[row]]
    if not np.isnan(time := data.time[row]):
        event["time"] = datetime.datetime.fromtimestamp(time, datetime.UTC).isoformat()
    return event
