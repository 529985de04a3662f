"""Checks the single values of a request, whether they come from JSON, Parquet or Python."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from p5_jax.errors import P5Error

MOST_LISTED = 100_000  # items in one of a request's lists


def checked_id(name: str, value: object) -> str:
    if isinstance(value, str):
        return checked_text(name, value).strip()
    if isinstance(value, float) and value.is_integer():  # as a table with gaps holds whole numbers
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise P5Error(f"An ID in {name} is {value!r:.60}. It must be text or a whole number.")
    return str(value)


def checked_ids(name: str, values: Any) -> list[str]:
    return [checked_id(name, value) for value in checked_list(name, values)]


def checked_list(name: str, values: Any) -> Any:
    if not hasattr(values, "__len__") or isinstance(values, str | Mapping) or len(values) > MOST_LISTED:
        raise P5Error(f"{name} must be a list of at most {MOST_LISTED:,} item IDs.")
    return values


def checked_text(name: str, text: object) -> str:
    if not isinstance(text, str):
        raise P5Error(f"{name} must be text.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise P5Error(f"{name} holds half of a surrogate pair, which is no text.") from None
    return text


def checked_number(name: str, value: Any) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except OverflowError:
        raise P5Error(f"The {name} is too large a number.") from None
    except (TypeError, ValueError):
        pass
    raise P5Error(f"The {name} {value!r:.60} is not a number.")


def checked_count(name: str, value: object) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise P5Error(f"{name} is {value!r:.60}, but must be a whole number.")
    return int(value)


def checked_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise P5Error(f"{name} is {value!r:.60}, but must be true or false.")
    return bool(value)
