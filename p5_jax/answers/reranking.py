"""Boosts and caps for any kind of list. Both ask the ranker again, so they apply before the cut."""

import collections
import dataclasses
from collections.abc import Callable

import numpy as np

from p5_jax.answers.filters import Caps, Filters
from p5_jax.decoding.predictor import Ranking
from p5_jax.ragged import Ragged

Ranker = Callable[[np.ndarray, Filters], Ranking]  # for the records at these places, under their own filters
_LEAST_DEPTH = 20  # of the list that a capped one is picked from
_MOST_EXCLUDED = 1 << 22  # in one call of the ranker


def reranked(ranker: Ranker, records: int, filters: Filters) -> Ranking:
    if filters.caps is None:
        return _boosted(ranker, np.arange(records), filters)
    return _capped(ranker, records, filters, filters.caps)


def _boosted(ranker: Ranker, index: np.ndarray, filters: Filters) -> Ranking:
    """The best of each set of equally boosted items, merged. A boost can so lift an item from any depth."""
    if (boosts := filters.boosts) is None:
        return ranker(index, filters)
    allowed = np.ones(len(boosts), bool) if filters.allowed is None else filters.allowed
    items, scores = [], []
    for boost in np.unique(boosts[allowed]) if allowed.any() else [0]:
        ranking = ranker(index, dataclasses.replace(filters, allowed=allowed & (boosts == boost)))
        items.append(ranking.items)
        scores.append(ranking.scores + boost)
    return Ranking.of(np.hstack(items), np.hstack(scores)).head(filters.count)


def _capped(ranker: Ranker, records: int, filters: Filters, caps: Caps) -> Ranking:
    """Walks down each list. One that falls short is asked for again, without the groups that are full."""
    depth = filters.count and max(filters.count, _LEAST_DEPTH)
    picks = [_Picks(caps, filters.count) for _ in range(records)]
    excluded = filters.excluded or Ragged.repeat([], records)
    pending = [np.arange(records)]
    while pending:
        index, short = pending.pop(), []
        gone = Ragged.join([excluded.take(index), Ragged.from_lists([picks[at].closed() for at in index])])
        ranking = _boosted(ranker, index, dataclasses.replace(filters, excluded=gone, count=depth))
        for at, items, scores in zip(index, ranking.items.tolist(), ranking.scores.tolist(), strict=True):
            picks[at].offer(items, scores)
            if not picks[at].is_full and sum(item >= 0 for item in items) == depth:
                short.append(at)
        size = max(1, _MOST_EXCLUDED // caps.groups.shape[0])
        pending += [np.array(short[start : start + size]) for start in range(0, len(short), size)]
    chosen = Ragged.from_lists([list(one.scores) for one in picks]).matrix()
    best = np.full(chosen.shape, -np.inf)
    best[chosen >= 0] = [score for one in picks for score in one.scores.values()]
    return Ranking.of(chosen, best)


class _Picks:
    """One capped list, as it fills."""

    def __init__(self, caps: Caps, count: int | None) -> None:
        self._caps, self._count = caps, count
        self._used: collections.Counter[int] = collections.Counter()
        self.scores: dict[int, float] = {}  # by item

    @property
    def is_full(self) -> bool:
        return len(self.scores) == self._count

    def offer(self, items: list[int], scores: list[float]) -> None:
        for item, score in zip(items, scores, strict=True):
            if item < 0 or self.is_full:
                return
            groups = self._caps.groups_of.row(item).tolist()
            if all(self._used[group] < self._caps.limits[group] for group in groups):
                self._used.update(groups)
                self.scores[item] = score

    def closed(self) -> list[int]:
        """The items that it has, and those that it has no room for."""
        full = [group for group, used in self._used.items() if used == self._caps.limits[group]]
        return (
            [*self.scores, *self._caps.members.take(np.array(full, int)).flat().tolist()]
            if self.scores
            else []
        )
