"""Popularity, buy again, rule A (transitions) and rule B (transitions and text).

A block of records is scored on a bounded number of columns, so its cost does not grow with the catalogue.
In a small one, those are all of its items. In a large one, they are the best of each rule for each record.
"""

import dataclasses
import math
from collections.abc import Iterator
from functools import cached_property

import jax
import numpy as np
import scipy.sparse as sp

from p5_jax.answers.filters import Filters
from p5_jax.answers.metrics import CUTOFFS, Outcomes, ranks
from p5_jax.counts.histories import Histories
from p5_jax.counts.neighbours import heaviest, heaviest_product
from p5_jax.counts.rules import HISTORY, Rules, recent
from p5_jax.decoding.predictor import Ranking
from p5_jax.model.kernels import top_k
from p5_jax.prompts.sampling import RecordBatch, Sampler
from p5_jax.ragged import Ragged

_TEXT_WEIGHTS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_UNTUNED_WEIGHT = 0.8  # for data with no validation split
_TUNING_USERS, _TUNING_RECORDS = 5000, 10_000
_BLOCK_SCORES = 1 << 21
_SMALL_CATALOGUE = 20_000
_SHORTLIST, _POPULAR, _POSTINGS, _BLOCK_RECORDS = 100, 1000, 1000, 32  # in a large catalogue
_COLUMNS_STEP = 2048  # they are padded to a multiple of this, so that few shapes are compiled

_top_k = jax.jit(top_k, static_argnums=(1, 2))


@dataclasses.dataclass(frozen=True)
class Block:
    """Some records, with the two rules' scores [records, columns]."""

    records: RecordBatch
    histories: Histories
    columns: np.ndarray  # items, in rising order
    transitions: np.ndarray
    text: np.ndarray | None
    has_words: np.ndarray | bool  # those of a request

    def best(self, scores: np.ndarray, hidden: Ragged) -> Ranking:
        """One more than the last cut-off, which is enough to see a tie across it."""
        count, columns = CUTOFFS[-1] + 1, len(self.columns)
        if hidden.lengths.any() or columns < self.histories.catalogue:
            padding = -columns % _COLUMNS_STEP if columns < self.histories.catalogue else 0
            scores = np.pad(scores, ((0, 0), (0, padding)), constant_values=-np.inf)
            places = self.columns.searchsorted(hidden.flat()).clip(max=columns - 1)
            is_there = self.columns[places] == hidden.flat()
            scores[hidden.row_numbers()[is_there], places[is_there]] = -np.inf
        best, places = jax.device_get(_top_k(scores, count, math.isqrt(scores.shape[1] // count) + 1))
        return Ranking(np.where(best > -np.inf, self.columns.take(places, mode="clip"), -1), best)

    def among(self, scores: np.ndarray, items: np.ndarray) -> Ranking:
        own = np.take_along_axis(scores, self.columns.searchsorted(items), 1)
        return Ranking.of(items, np.where(items >= 0, own, -np.inf))


class RankingBaselines:
    """They count training rows, and read each record's whole history."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._data, self._rules = sampler, sampler.data, Rules(sampler.data)

    def scores(self, block: Block) -> dict[str, np.ndarray]:
        popularity = self._rules.popularity[block.columns]
        scores = {"popularity": np.broadcast_to(popularity, block.transitions.shape)}
        if self._sampler.repeats.are_common:
            counts = block.histories.kept_counts[:, block.columns].toarray()[block.histories.owner]
            # Popularity's ranks keep counts exact in float32, and only break their ties.
            order = np.unique(popularity, return_inverse=True)[1].astype(np.float32)
            scores["buy again"] = counts * (order.max() + 1) + order
        scores["rule A"] = block.transitions
        if block.text is not None:
            scores["rule B"] = block.transitions + self.text_weight * block.text
        return scores

    def blocks(self, records: RecordBatch) -> Iterator[Block]:
        catalogue, rules = self._data.num_items, self._rules
        is_small = catalogue <= _SMALL_CATALOGUE
        size = _BLOCK_SCORES // catalogue if is_small else _BLOCK_RECORDS
        for start in range(0, len(records), size):
            part = records.take(slice(start, start + size))
            histories = part.histories(catalogue)
            last = recent(histories.targets, catalogue)
            some = None if is_small else self._shortlist(part, histories, last)
            columns = np.arange(catalogue) if some is None else some
            text = rules.by_text(last, some) if rules.text.nnz else None
            has_words = (
                self._sampler.keywords.matching(part.keywords, some) if part.keywords.lengths.any() else True
            )
            yield Block(part, histories, columns, rules.by_transitions(last, some), text, has_words)

    @cached_property
    def text_weight(self) -> float:
        """Rule B's one setting, chosen by NDCG@10 on validation."""
        sampler, gains = self._sampler, dict.fromkeys(_TEXT_WEIGHTS, 0.0)
        filters = Filters(hide_seen=not sampler.repeats.are_common)
        rows = sampler.some_users(self._data.rows("valid"), _TUNING_USERS)
        if not len(rows):
            return _UNTUNED_WEIGHT
        for block in self.blocks(sampler.plain(rows[:: len(rows) // _TUNING_RECORDS + 1])):
            assert block.text is not None
            records, hidden = block.records, filters.hidden(block.histories)
            for weight in gains:
                rank = ranks(block.best(block.transitions + weight * block.text, hidden), records.item)
                gains[weight] += len(records) * Outcomes(records.user, {"rank": rank}).measure()["NDCG@10"]
        return max(gains, key=gains.__getitem__)

    def _shortlist(self, records: RecordBatch, histories: Histories, last: sp.csr_array) -> np.ndarray:
        """The items that could be in any of these records' lists."""
        count, rules = _SHORTLIST + HISTORY, self._rules
        best = [heaviest_product(last, rules.transitions, count), heaviest(histories.kept_counts, count)]
        if rules.text.nnz:
            best.append(heaviest_product(last @ rules.text, self._postings, count))
        items = [self._popular, records.candidates.flat(), *(matrix.indices for matrix in best)]
        if records.keywords.lengths.any():
            items.append(self._sampler.keywords.best_matches(records.keywords, count, None).flat())
        return np.unique(np.concatenate(items))

    @cached_property
    def _popular(self) -> np.ndarray:
        return np.argsort(-self._rules.popularity, kind="stable")[:_POPULAR]

    @cached_property
    def _postings(self) -> sp.csr_array:
        """A common word leads only to the items in which it weighs most."""
        return heaviest(self._rules.text.T.tocsr(), _POSTINGS)
