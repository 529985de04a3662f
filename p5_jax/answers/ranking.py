"""Answers that are lists of items, and the two kinds that rank each record's own candidates."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa

from p5_jax import keyed_random
from p5_jax.answers.answerer import Answerer
from p5_jax.answers.baselines import Baselines
from p5_jax.answers.calibration import BLIND, LISTED
from p5_jax.answers.choice import log_odds
from p5_jax.answers.filters import Filters
from p5_jax.answers.kind import SAMPLES, Answers, Kind, Line, Query
from p5_jax.answers.metrics import Columns, ranks
from p5_jax.answers.prior import CandidatePool
from p5_jax.counts.histories import distinct
from p5_jax.decoding.predictor import Ranking
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.templates import ID_FIELDS
from p5_jax.ragged import Ragged

Lists = Answers[Ranking]
_MISSING_WORD = 100  # off an item's score, which is more than scores differ by
_YES_NO_PROMPTS = 1 << 16  # filled at a time


class ListKind(Kind[Ranking]):
    """What the kinds that give a list of items share."""

    fields: ClassVar[Sequence[str]] = ID_FIELDS
    label = "item"
    columns: ClassVar = {"items": pa.list_(pa.string()), "scores": pa.list_(pa.float64())}

    @property
    def subject(self) -> str:
        return f"by {self.template.request_field}" if self.template.request_field else self.title

    def lines(self, predictions: Ranking) -> list[Line]:
        items, scores = predictions.items, predictions.scores.astype(float).round(5).tolist()
        ids = self.builder.data.items["item_id"].take(np.maximum(items, 0).ravel()).to_numpy()
        rows = zip(ids.reshape(items.shape).tolist(), scores, (items >= 0).sum(1), strict=True)
        return [{"items": names[:count], "scores": values[:count]} for names, values, count in rows]

    def samples(self, predictions: Ranking) -> list[str]:
        vocabulary = self.builder.vocabulary
        lists = (vocabulary.bare_items.take(x[x >= 0]).tolist() for x in predictions.items[:SAMPLES, :5])
        return [", ".join(map(vocabulary.decode, items)) for items in lists]

    def grade(self, records: RecordBatch, predictions: Ranking) -> Columns:
        return {"rank": ranks(predictions, records.item)}

    def distinct(self, records: RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """The records that need a list of their own, and each record's place among those.

        The lines of one held-out order have the same user and history, and so the same next item.
        """
        if self.is_listed or not self.template.asks_next_item:
            return (np.arange(len(records)),) * 2
        history, times = records.history, np.nan_to_num(records.asked_at).astype(np.int64)
        return distinct(keyed_random.fold(history.starts, history.lengths, records.user, times))

    def baselines(self, rules: Baselines, records: RecordBatch) -> dict[str, list[Ranking]]:
        first, owner = self.distinct(records)
        blocks: dict[str, list[list[Ranking]]] = {}
        width = int(records.candidates.lengths.max())
        for block in rules.ranking.blocks(records.take(first)):
            hidden = [filters.hidden(block.histories) for filters in self.protocols.values()]
            for name, scores in rules.ranking.scores(block).items():
                if self.template.request_field:
                    name, scores = f"{name}, filtered", np.where(block.has_words, scores, -np.inf)
                if self.is_listed:
                    rankings = [block.among(scores, block.records.candidates.padded(width, fill=-1))]
                else:
                    rankings = [block.best(scores, own) for own in hidden]
                blocks.setdefault(name, []).append(rankings)
        stacked = {name: map(Ranking.stack, zip(*each, strict=True)) for name, each in blocks.items()}
        return {name: [ranking.take(owner) for ranking in each] for name, each in stacked.items()}

    def popular(self, records: RecordBatch, filters: Filters) -> Ranking:
        """For people of whom nothing is known: by the log of each item's share of training rows."""
        counts, candidates = self.builder.data.popularity + 1.0, records.candidates
        excluded = filters.excluded or Ragged.repeat([], len(records))
        if not self.is_listed:
            order = np.argsort(-counts, kind="stable")
            order = order if filters.allowed is None else order[filters.allowed[order]]
            candidates = Ragged.repeat(
                order[: (filters.count or len(order)) + excluded.lengths.max()], len(records)
            )
        items = filters.apply(candidates.matrix(), excluded)
        scores = np.where(items >= 0, np.log(counts / counts.sum())[items], -np.inf)
        return Ranking.of(items, scores).head(filters.count)

    def _matches_words(self, answerer: Answerer) -> bool:
        return bool(self.template.request_field and answerer.calibration)

    def _served(self, answerer: Answerer, records: RecordBatch, filters: Filters, own: Lists) -> Lists:
        """With the prior if it is on, and with the items that have a request's words first."""
        served, added = own.alone, ""
        if isinstance(own.terms, CandidatePool) and (weights := answerer.prior(own.mode)):
            served, added = own.terms.predictions(own.terms.scores(weights)), "prior"
        if self._matches_words(answerer):
            missing = self.builder.sampler.keywords.missing(records.keywords, served.items)
            served, added = Ranking.of(served.items, served.scores - _MISSING_WORD * missing), "words"
        return dataclasses.replace(own, served=served.head(filters.count), added=added)


class Listed(ListKind):
    """Each candidate gets the exact probability that the model gives it as the answer, seen or not."""

    is_listed, title, metric, most_users = True, "ranking listed candidates", "HR@10", 5_000

    def answer(self, answerer: Answerer, query: Query) -> list[Lists]:
        records, items = query.records, _candidates(query)
        mode = LISTED if "history" in self.template.fields else BLIND
        scores = answerer.predictor.score(self.prompts(query), answerer.trie(self.field), items)
        history = answerer.history_features(records.histories(self.builder.data.num_items), mode)
        alone, pool = Ranking.of(items, scores), history.pool(items, scores) if history else None
        return [self._served(answerer, records, query.filters[0], Answers(alone, alone, "", mode, pool))]


class YesNoRanked(ListKind):
    """Each candidate is asked about in a prompt of its own, and ranked by the log-odds of yes."""

    fields, label = ("is_item",), "choice"
    is_listed, title, metric, most_users = True, "ranking candidates by yes/no", "HR@10", 1_000

    def held_out(self, rows: np.ndarray, split: str) -> RecordBatch:
        records = self.builder.sampler.plain(rows)
        candidates = self.builder.sampler.candidates(records, split)
        return dataclasses.replace(records, candidates=candidates)

    def answer(self, answerer: Answerer, query: Query) -> list[Lists]:
        items = _candidates(query)
        scores, (record, place) = np.full(items.shape, -np.inf), np.nonzero(items >= 0)
        for start in range(0, len(record), _YES_NO_PROMPTS):
            part = record[start : start + _YES_NO_PROMPTS], place[start : start + _YES_NO_PROMPTS]
            asked = dataclasses.replace(query.records.take(part[0]), item=items[part])
            scores[part] = log_odds(answerer, self.builder.inputs(self.template, asked)[0], self.field)
        ranking = Ranking.of(items, scores)
        return [Answers(ranking, ranking.head(query.filters[0].count))]

    def samples(self, predictions: Ranking) -> list[str]:
        return []  # one prompt of the hundred would say little


def _candidates(query: Query) -> np.ndarray:
    """The caller chose them, so a seen or returned one stays."""
    filters, candidates = query.filters[0], query.records.candidates
    return filters.apply(candidates.matrix(), filters.excluded or candidates.head(0))
