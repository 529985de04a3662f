"""Tunes the count model PCTM on validation, and writes its test predictions for `p5 score`.

    python benchmarks/pctm_reference.py DATA pctm.jsonl
    p5 score DATA pctm.jsonl

PCTM is from Spotify's sequential-capacity-probes (RecSys 2026). It counts which items follow which, weighted
by distance. An item's score is the mean over the history, weighted by age, of log(1 + count * items / tau),
plus a multiple of its log popularity. The search starts from the best of the published settings, and then
changes one at a time. Seen items are hidden.

It counts training rows only, as every system here does. Its authors also count the validation rows before
they test, which --refit does.
"""

import argparse
import dataclasses
import functools
import json
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from p5_jax.data.dataset import TRAIN, VALID, Dataset
from p5_jax.ragged import Ragged

CUTOFF, HISTORY, BLOCK = 10, 200, 500


@dataclasses.dataclass(frozen=True)
class Settings:
    reach: int  # items this far apart count
    power: float  # of the distance that divides a count
    tau: float
    recent: int  # so many items decay with age, and the older ones share the rest of the weight equally
    recent_share: float
    decay: float
    popularity: float


PUBLISHED = (  # for Beauty, Sports and MovieLens-1M
    Settings(10, 0.5, 11_250, HISTORY, 0.8, 0.6, -0.04),
    Settings(10, 0.5, 15_000, 10, 0.8, 0.7, 0.0),
    Settings(20, 1.0, 150, 7, 0.8, 0.6, -0.4),
)


def neighbours(own):
    """The values to try for each setting."""
    return {
        "tau": (own.tau / 2, own.tau * 2),
        "popularity": (round(own.popularity - 0.04, 2), round(own.popularity + 0.04, 2)),
        "decay": (round(own.decay - 0.1, 1), round(own.decay + 0.1, 1)),
        "power": (own.power - 0.5, own.power + 0.5),
        "reach": (max(own.reach // 2, 1), own.reach * 2),
    }


class Pctm:
    """Counts the targets of the splits up to `last`."""

    def __init__(self, data, last):
        counted = data.target & (data.split <= last)
        self._user, self._item, self._size = data.user[counted], data.item[counted], data.num_items
        self._log_popularity = np.log1p(np.bincount(self._item, minlength=self._size), dtype=np.float32)
        self._transitions = functools.lru_cache(2)(self._count)

    def _count(self, reach, power):
        total = sp.csr_array((self._size, self._size), dtype=np.float32)
        for distance in range(1, reach + 1):
            first = np.flatnonzero(self._user[:-distance] == self._user[distance:])
            weights = np.full(len(first), distance**-power, np.float32)
            total += sp.csr_array((weights, (self._item[first], self._item[first + distance])), total.shape)
        return total

    def scores(self, settings, histories):
        """Yields a slice of the histories, and its scores [histories, items]."""
        evidence = (self._transitions(settings.reach, settings.power) * (self._size / settings.tau)).log1p()
        if evidence.nnz > self._size**2 // 20:
            evidence = evidence.toarray()
        for start in range(0, len(histories), BLOCK):
            part = histories.take(block := slice(start, start + BLOCK))
            scores = self._weighted(settings, part.tail(HISTORY)) @ evidence
            scores = scores.toarray() if sp.issparse(scores) else scores
            scores += settings.popularity * self._log_popularity
            scores[part.row_numbers(), part.flat()] = -np.inf
            yield block, scores

    def _weighted(self, settings, histories):
        row, length = histories.row_numbers(), histories.spread(histories.lengths)
        age, older = length - 1 - histories.positions(), np.maximum(length - settings.recent, 0)
        decayed = np.where(age < settings.recent, settings.decay**age, 0)
        share = np.where(older > 0, settings.recent_share, 1)
        weights = share * decayed / np.bincount(row, decayed)[row]
        weights += (age >= settings.recent) * (1 - share) / np.maximum(older, 1)
        return sp.csr_array((weights, (row, histories.flat())), (len(histories), self._size), np.float32)


def histories_of(data, rows):
    targets = np.flatnonzero(data.target)
    first, last = (targets.searchsorted(x) for x in (data.offsets[data.user[rows]], data.history_end[rows]))
    return Ragged(data.item[targets], first, last - first)


def tune(data):
    model, rows = Pctm(data, TRAIN), data.held_out("valid")
    histories, wanted = histories_of(data, rows), data.item[rows]

    @functools.cache
    def ndcg(settings):
        """A tie counts against the target."""
        ranks = []
        for block, scores in model.scores(settings, histories):
            ranks.append((scores >= np.take_along_axis(scores, wanted[block, None], 1)).sum(1))
        rank = np.concatenate(ranks)
        value = np.where(rank <= CUTOFF, 1 / np.log2(rank + 1), 0).mean()
        print(f"{value:.4f} {settings}", flush=True)
        return value

    best, before = max(PUBLISHED, key=ndcg), None
    while best != before:
        before = best
        for name in neighbours(best):
            changed = (dataclasses.replace(best, **{name: value}) for value in neighbours(best)[name])
            best = max([best, *changed], key=ndcg)
    print(f"Best on validation: NDCG@10 {ndcg(best):.4f} with {best}")
    return best


def write_predictions(data, model, settings, path):
    """Without scores, so that its ties fall in the items' hashed order, as in the original."""
    rows = data.held_out("test")
    rows = rows[np.unique(data.user[rows], return_index=True)[1]]
    users, ids = data.users["user_id"].take(data.user[rows]).to_pylist(), data.items["item_id"].to_numpy()
    with path.open("w", encoding="utf-8") as file:
        for block, scores in model.scores(settings, histories_of(data, rows)):
            least = np.partition(scores, -CUTOFF)[:, -CUTOFF]
            for user, own, bound in zip(users[block], scores, least, strict=True):
                items = np.flatnonzero(own >= bound)
                best = items[np.argsort(-own[items], kind="stable")[:CUTOFF]]
                file.write(json.dumps({"user_id": user, "items": ids[best].tolist()}) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Dataset)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("--refit", type=Path, metavar="FILE", help="for lists that count validation rows too")
    args = parser.parse_args()
    settings = tune(args.data)
    write_predictions(args.data, Pctm(args.data, TRAIN), settings, args.predictions)
    if args.refit:
        write_predictions(args.data, Pctm(args.data, VALID), settings, args.refit)


if __name__ == "__main__":
    main()
