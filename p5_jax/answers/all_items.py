"""The best items of the whole catalogue."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from p5_jax.answers.answerer import Answerer
from p5_jax.answers.filters import Filters
from p5_jax.answers.kind import Answers, Query
from p5_jax.answers.metrics import CUTOFFS, Columns
from p5_jax.answers.prior import CandidatePool
from p5_jax.answers.ranking import ListKind
from p5_jax.decoding.predictor import BEAM_WIDTHS, Ranking
from p5_jax.prompts import examples
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.ragged import Ragged

BEAMS = 20
_FLAT_BEAMS = 50  # that the prior reranks where all items are one softmax, and a wider beam costs little
_MATCHES, _MOST_SKIPPED = 100, 5000  # items found by a request's words; and hidden ones passed over for them
_BLOCK, _LONG_BLOCK, _LONG_HISTORY = 4096, 16, 4096


class AllItems(ListKind):
    """A beam search under each filter, from one encoder pass. The filters share `allowed` and `count`."""

    title, metric = "ranking all items", "NDCG@10"
    protocols: ClassVar = {"seen hidden": Filters(hide_seen=True), "seen kept": Filters()}

    def answer(self, answerer: Answerer, query: Query) -> list[Answers[Ranking]]:
        first, owner = (
            self.distinct(query.records) if _is_plain(query) else (np.arange(len(query.records)),) * 2
        )
        records = query.records.take(first)
        prompts = (
            examples.take(query.prompts, first)
            if query.prompts
            else self.builder.inputs(self.template, records)[0]
        )
        parts, blocks = _parts(records), []
        for part in parts:
            filters = [one.take(first[part]) for one in query.filters]
            blocks.append(self._search(answerer, records.take(part), examples.take(prompts, part), filters))
        order = np.concatenate(parts)
        back, answers = np.argsort(order)[owner], []
        for one, results in zip(query.filters, zip(*blocks, strict=True), strict=True):
            rankings, pools = zip(*results, strict=True)
            alone, pool = Ranking.stack(rankings), pools[0] and CandidatePool.stack(pools)
            own = self._served(
                answerer, records.take(order), one, Answers(alone, alone, "", self.prior_mode(one), pool)
            )
            terms = pool.take(back) if pool and query.is_fitted else None
            answers.append(Answers(alone.take(back), own.served.take(back), own.added, own.mode, terms))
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
        none, histories = np.zeros((len(records), 0), int), records.histories(self.builder.data.num_items)
        history = answerer.history_features(histories, *map(self.prior_mode, filters))
        hidden = [one.hidden(histories) for one in filters]
        with_seen = not all(one.hide_seen for one in filters)
        suggested = history.suggestions(allowed, with_seen) if history else none
        by_words = self._matches_words(answerer)
        matches = [self._matches(records, filters[0], own) if by_words else none for own in hidden]
        if trie.is_flat:
            beams = max(count, _FLAT_BEAMS if history else BEAMS)
        else:
            beams = next((width for width in BEAM_WIDTHS if width >= count), count)
        others = [suggested, *matches]
        tops, scores = answerer.predictor.search(prompts, trie, beams, hidden, allowed, np.hstack(others))
        if not (history or by_words):
            return [(top, None) for top in tops]
        suggested_scores, *match_scores = np.split(scores, np.cumsum([x.shape[1] for x in others[:-1]]), 1)
        results = []
        for own, top, matched, matched_scores in zip(hidden, tops, matches, match_scores, strict=True):
            items = filters[0].apply(np.hstack([top.items, suggested, matched]), own)
            scores = np.where(items >= 0, np.hstack([top.scores, suggested_scores, matched_scores]), -np.inf)
            pool = history.pool(items, scores) if history else None
            results.append((Ranking.of(items, scores) if by_words else top, pool))
        return results

    def _matches(self, records: RecordBatch, filters: Filters, hidden: Ragged) -> np.ndarray:
        """Items that have a request's words, in case the model's own best do not."""
        count, spare = max(filters.count or 0, _MATCHES), min(int(hidden.lengths.max()), _MOST_SKIPPED)
        best = self.builder.sampler.keywords.best_matches(records.keywords, count + spare, filters.allowed)
        items = filters.apply(best.matrix(), hidden)
        return Ragged.from_matrix(items, items >= 0).head(count).padded(count, fill=-1)


def _is_plain(query: Query) -> bool:
    """Whether nothing but the records tells its prompts or its lists apart."""
    return query.prompts is None and all(one.excluded is None for one in query.filters)


def _parts(records: RecordBatch) -> list[np.ndarray]:
    """Blocks of records. A search's arrays are as wide as its longest history, so long ones go apart."""
    is_long = records.history.lengths > _LONG_HISTORY
    groups = (np.flatnonzero(~is_long), _BLOCK), (np.flatnonzero(is_long), _LONG_BLOCK)
    return [group[start : start + size] for group, size in groups for start in range(0, len(group), size)]
