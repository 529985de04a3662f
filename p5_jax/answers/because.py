"""The reasons for a list: the history items without which a recommended item's score would fall furthest.

It asks only for scores, so it holds for any model and any prior. Axes: R records, C listed items.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from p5_jax.prompts.sampling import RecordBatch
from p5_jax.ragged import Ragged

Scorer = Callable[[RecordBatch, Int[np.ndarray, "R C"]], Float[np.ndarray, "R C"]]
MOST_REASONS = 3
_MOST_TRIED, _LATEST = 20, 10  # distinct history items that are left out in turn; and the newest among those
_LEAST_DROP = 0.01  # of a score, which is on the scale of a log-probability
_LEAST_SHARE = 0.25  # of the first reason's drop, for another to be named
_MOST_CELLS = 1 << 22  # of the histories that are scored at once


def reasons(
    score: Scorer, records: RecordBatch, listed: Int[np.ndarray, "R C"], vectors: np.ndarray | None
) -> list[list[list[int]]]:
    """For each record's each listed item, the history items that counted most, the weightiest first."""
    size = max(
        1, _MOST_CELLS // ((_MOST_TRIED + 1) * int(records.history.lengths.max(initial=listed.shape[1])))
    )
    blocks = (slice(start, start + size) for start in range(0, len(records), size))
    return [one for at in blocks for one in _block_reasons(score, records.take(at), listed[at], vectors)]


def _block_reasons(
    score: Scorer, records: RecordBatch, listed: np.ndarray, vectors: np.ndarray | None
) -> list[list[list[int]]]:
    own = [items[items >= 0] for items in listed]
    tried = [_suspects(records.history.row(at), items, vectors) for at, items in enumerate(own)]
    # Each record is scored whole, and then without each of its suspects. A lone item needs no trial.
    left_out = Ragged.from_lists([[-1, *items] if len(items) > 1 else [] for items in tried])
    owner, scores = left_out.row_numbers(), np.zeros((0, listed.shape[1]))
    if len(owner):
        scores = score(_without(records.take(owner), left_out.flat()), listed[owner])
    found = []
    for suspects, items, start in zip(tried, own, left_out.starts, strict=True):
        if len(suspects) <= 1:
            found.append([suspects] * len(items))
            continue
        whole, *others = scores[start : start + len(suspects) + 1, : len(items)]
        found.append([_weightiest(suspects, drops) for drops in (whole - np.array(others)).T])
    return found


def _suspects(history: np.ndarray, listed: np.ndarray, vectors: np.ndarray | None) -> list[int]:
    """The newest distinct items, and of the older ones those that are most like any listed item."""
    distinct = list(dict.fromkeys(history[::-1].tolist()))
    if len(distinct) <= _MOST_TRIED or vectors is None or not len(listed):
        return distinct[:_MOST_TRIED]
    older = np.array(distinct[_LATEST:])
    likeness = (vectors[older] @ vectors[listed].T).max(1)
    return distinct[:_LATEST] + older[np.argsort(-likeness, kind="stable")[: _MOST_TRIED - _LATEST]].tolist()


def _without(records: RecordBatch, items: np.ndarray) -> RecordBatch:
    """Each record, with no event of its entry of `items`."""
    kept = records.history.flat() != records.history.spread(items)
    return records.with_histories(lambda x: x.where(kept))


def _weightiest(suspects: list[int], drops: np.ndarray) -> list[int]:
    least = max(_LEAST_DROP, _LEAST_SHARE * drops.max())
    return [suspects[at] for at in np.argsort(-drops, kind="stable")[:MOST_REASONS] if drops[at] >= least]
