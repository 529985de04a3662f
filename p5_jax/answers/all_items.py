"""The best items of the whole catalogue."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from p5_jax.answers.answerer import Answerer
from p5_jax.answers.calibration import HIDDEN, KEPT
from p5_jax.answers.filters import Filters
from p5_jax.answers.kind import Answers, Query
from p5_jax.answers.metrics import CUTOFFS, Columns
from p5_jax.answers.prior import CandidatePool, HistoryFeatures
from p5_jax.answers.ranking import ListKind
from p5_jax.decoding.predictor import Ranking
from p5_jax.prompts import examples
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.ragged import Ragged

BEAMS = 20
_FLAT_BEAMS = 50  # that the prior reranks where all items are one softmax, and a wider beam costs little
_MATCHES, _MOST_SKIPPED = 100, 5000  # items found by a request's words; and hidden ones passed over for them
_BLOCK = 4096


class AllItems(ListKind):
    """A beam search under each filter, from one encoder pass. The filters share `allowed` and `count`."""

    title, metric = "ranking all items", "NDCG@10"
    protocols: ClassVar = {"seen hidden": Filters(hide_seen=True), "seen kept": Filters()}

    def answer(self, answerer: Answerer, query: Query) -> list[Answers[Ranking]]:
        records, prompts, blocks = query.records, self.prompts(query), []
        for start in range(0, len(records), _BLOCK):
            part = slice(start, start + _BLOCK)
            filters = [one.take(part) for one in query.filters]
            blocks.append(self._search(answerer, records.take(part), examples.take(prompts, part), filters))
        answers = []
        for one, parts in zip(query.filters, zip(*blocks, strict=True), strict=True):
            rankings, pools = zip(*parts, strict=True)
            alone, pool = Ranking.stack(rankings), pools[0] and CandidatePool.stack(pools)
            answers.append(self._served(answerer, records, one, Answers(alone, alone, "", _mode(one), pool)))
        return answers

    def grade(self, records: RecordBatch, predictions: Ranking) -> Columns:
        top = predictions.items[:, : CUTOFFS[-1]]
        columns = super().grade(records, predictions)
        columns |= {"top": top, "catalogue": np.array(self.builder.data.num_items)}
        if self.template.request_field:
            has_words = (self.builder.sampler.keywords.missing(records.keywords, top) == 0) & (top >= 0)
            columns["matching"] = has_words.sum(1) / np.maximum((top >= 0).sum(1), 1)
        return columns

    def _search(
        self, answerer: Answerer, records: RecordBatch, prompts: Examples, filters: Sequence[Filters]
    ) -> list[tuple[Ranking, CandidatePool | None]]:
        """Beside the model's best, the prior's suggestions compete, and the items with a request's words."""
        trie, allowed, count = answerer.trie(self.field), filters[0].allowed, filters[0].count or BEAMS
        none, history = np.zeros((len(records), 0), int), None
        if any(answerer.prior(_mode(one)) for one in filters):
            history = HistoryFeatures(answerer.neighbours(), records.history)
        with_seen = not all(one.hide_seen for one in filters)
        suggested = history.suggestions(allowed, with_seen) if history else none
        by_words = self._matches_words(answerer)
        matches = [self._matches(records, one, max(count, _MATCHES)) if by_words else none for one in filters]
        beams = max(count, _FLAT_BEAMS if history and len(trie.levels) == 1 else BEAMS)
        hidden = [one.hidden(records.history) for one in filters]
        others = [suggested, *matches]
        tops, scores = answerer.predictor.search(prompts, trie, beams, hidden, allowed, np.hstack(others))
        if not (history or by_words):
            return [(top, None) for top in tops]
        suggested_scores, *match_scores = np.split(scores, np.cumsum([x.shape[1] for x in others[:-1]]), 1)
        results = []
        for one, top, matched, matched_scores in zip(filters, tops, matches, match_scores, strict=True):
            items = one.apply(np.hstack([top.items, suggested, matched]), records.history)
            scores = np.where(items >= 0, np.hstack([top.scores, suggested_scores, matched_scores]), -np.inf)
            pool = history.pool(items, scores) if history else None
            results.append((Ranking.of(items, scores) if by_words else top, pool))
        return results

    def _matches(self, records: RecordBatch, filters: Filters, count: int) -> np.ndarray:
        """Items that have a request's words, in case the model's own best do not."""
        spare = min(int(filters.hidden(records.history).lengths.max()), _MOST_SKIPPED)
        best = self.builder.sampler.keywords.best_matches(records.keywords, count + spare, filters.allowed)
        items = filters.apply(best.matrix(), records.history)
        return Ragged.from_matrix(items, items >= 0).head(count).padded(count, fill=-1)


def _mode(filters: Filters) -> str:
    return HIDDEN if filters.hide_seen else KEPT
