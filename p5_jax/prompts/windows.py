"""Cuts training histories into windows, each of which trains many targets in one example.

A user had A B C D. One prompt shows A B C and has the target D. Its prefixes are A with the target B, which
skips the two newest items, and A B with the target C, which skips one.
"""

import numpy as np

from p5_jax.data.dataset import Dataset
from p5_jax.ragged import Ragged

SHORT_HISTORY = 20  # items, where each target needs a pass of the encoder to itself
_LONGEST = 200
_WHOLE = 0.95  # the share of training targets that should see their whole history
_FRESH = 0.8  # the share of a full window that no earlier one covers


def history_length(data: Dataset) -> int:
    rows = data.rows("train")
    lengths = data.history_end[rows] - data.offsets[data.user[rows]]
    return int(np.clip(-(-np.quantile(lengths, _WHOLE) // 10) * 10, SHORT_HISTORY, _LONGEST))


def windows(data: Dataset, rows: np.ndarray, length: int) -> Ragged:
    """Groups target rows, at most `length` together, whose histories end within `length` of the last's.

    A longer history is cut into equal parts, each of which begins with some of the part before it.
    """
    user, stride = data.user[rows], max(int(_FRESH * length), 1)
    seen = data.history_end[rows] - data.offsets[user]
    by_user = _runs(rows, np.diff(user, prepend=-1) != 0)
    fresh = np.maximum(seen - (length - stride), 1)
    total = by_user.spread(fresh[by_user.starts + by_user.lengths - 1])
    part = (fresh - 1) * -(-total // stride) // total
    parts = _runs(rows, (by_user.positions() == 0) | (np.diff(part, prepend=-1) != 0))
    return _runs(rows, parts.positions() % length == 0)  # baskets can hold more targets than that


def _runs(values: np.ndarray, is_first: np.ndarray) -> Ragged:
    return Ragged.of(values, np.diff(np.flatnonzero(is_first), append=len(values)))
