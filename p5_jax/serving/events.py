"""The entries of a request's history: an item, and maybe the type and the time of the event."""

import contextlib
import datetime
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from p5_jax.data.columns import key
from p5_jax.errors import P5Error, unknown
from p5_jax.serving.values import checked_id, checked_list, checked_text

_KEYS = {name: name for name in ("item_id", "event", "time")}
_KEYS |= {"itemid": "item_id", "eventtype": "event", "timestamp": "time"}
_LATEST = 1e11  # seconds, in the year 5138. A larger number is in a smaller unit.


class Event(NamedTuple):
    """Without a type, it is a target such as a purchase."""

    item_id: str
    event: str | None = None
    time: float = math.nan  # in seconds since 1970


def checked_events(name: str, given: Any) -> Sequence[Event]:
    """Oldest first: in the order of their times if all have one, and otherwise as given."""
    events = [_event(name, entry) for entry in checked_list(name, given)]
    if any(math.isnan(event.time) for event in events):
        return events
    return sorted(events, key=lambda event: event.time)


def checked_time(name: str, given: Any) -> float:
    """In seconds since 1970. A time with no zone is in UTC, as it is in a log."""
    time = given if type(given) in (int, float) else _as_moment(given)
    if type(time) in (int, float) and 0 <= time < _LATEST:
        return float(time)
    if isinstance(time, datetime.datetime) and time == time:  # pandas' NaT is unequal to itself
        return time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()
    raise P5Error(
        f"{name} is {given!r:.60}. Give a time such as 2026-11-30T18:00:00Z, or seconds since 1970, "
        "and not milliseconds."
    )


def _as_moment(given: Any) -> Any:
    """Text, a date and NumPy's values as a datetime or a number, where they are one."""
    if isinstance(given, str):
        with contextlib.suppress(ValueError):
            is_number = "-" not in given and len(given) > len("20261130")
            return float(given) if is_number else datetime.datetime.fromisoformat(given)
    if isinstance(given, np.generic):
        return (given.astype("M8[us]") if isinstance(given, np.datetime64) else given).item()
    return datetime.datetime.combine(given, datetime.time()) if type(given) is datetime.date else given


def _event(name: str, entry: Any) -> Event:
    if isinstance(entry, str) or not isinstance(entry, Mapping):
        return Event(checked_id(name, entry))
    given = {}
    for written, value in entry.items():
        if (field := _KEYS.get(written) or _KEYS.get(key(str(written)))) is None:
            raise unknown(f"key in {name},", str(written)[:100], Event._fields)
        given[field] = value
    if given.get("item_id") is None:
        raise P5Error(f"Each entry of {name} needs an item_id.")
    event, time = given.get("event"), given.get("time")
    return Event(
        checked_id(name, given["item_id"]),
        None if event is None else checked_text(f"An event in {name}", event),
        math.nan if time is None else checked_time(f"A time in {name}", time),
    )
