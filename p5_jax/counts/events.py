"""What kind of event each row is, as the small number that histories carry."""

from collections.abc import Sequence

import numpy as np

from p5_jax.data.dataset import TRAIN, Dataset

# A return takes back the whole of the purchase before it, or a part. Named types of context follow these.
TARGET, RETURNED, PARTLY_RETURNED, OTHER_CONTEXT = 1, 2, 3, 4
EVENT_CODES = 16
_ROUNDING = 1e-6  # in sums of quantities such as weights
_MOST_NAMED = EVENT_CODES - OTHER_CONTEXT - 1


def context_names(data: Dataset) -> list[str] | None:
    """The commonest types of context in the training rows, or None if all of those rows are targets."""
    is_context = ~data.target & (data.split == TRAIN)
    if not is_context.any():
        return None
    if data.event is None:
        return []
    counts = np.bincount(data.event[is_context & ~data.is_return])
    return [data.event_names[at] for at in np.argsort(-counts, kind="stable")[:_MOST_NAMED] if counts[at]]


def event_codes(data: Dataset, names: Sequence[str]) -> np.ndarray:
    """For each row. `names` are a run's own, so newer data gets the same codes."""
    codes = np.where(data.target, TARGET, OTHER_CONTEXT).astype(np.int8)
    if data.event is not None:
        named = {name: code for code, name in enumerate(names, OTHER_CONTEXT + 1)}
        by_type = np.array([named.get(name, OTHER_CONTEXT) for name in data.event_names])
        codes[~data.target] = by_type[data.event[~data.target]]
    if data.has_context and data.is_return.any():
        codes[data.is_return] = RETURNED
        codes[_partial_returns(data)] = PARTLY_RETURNED
    return codes


def codes_by_name(data: Dataset, codes: np.ndarray) -> dict[str, int]:
    """For each type of event in training rows, the commonest of its rows' `codes`."""
    if data.event is None:
        return {}
    names = data.event_names
    counts = np.bincount(data.event.astype(int) * EVENT_CODES + codes, minlength=len(names) * EVENT_CODES)
    return dict(zip(names[:-1], counts.reshape(-1, EVENT_CODES).argmax(1).tolist(), strict=False))


def _partial_returns(data: Dataset) -> np.ndarray:
    """The returns after which the user still has some units of their latest purchase of the item."""
    if "quantity" not in data.columns:
        return np.zeros(0, int)
    rows = np.flatnonzero(data.target | data.is_return)
    rows = rows[np.lexsort((data.item[rows], data.user[rows]))]
    units, is_return = np.abs(data.column("quantity").to_numpy()[rows]), data.is_return[rows]
    latest = np.maximum.accumulate(np.where(is_return, 0, np.arange(len(rows))))  # purchase
    bought = rows[latest]
    same = (
        data.target[bought] & (data.user[bought] == data.user[rows]) & (data.item[bought] == data.item[rows])
    )
    # A return with no quantity is of the whole purchase.
    returned = np.cumsum(
        np.where(is_return, np.nan_to_num(np.where(np.isnan(units), units[latest], units)), 0)
    )
    return rows[is_return & same & (returned - returned[latest] < units[latest] - _ROUNDING)]
