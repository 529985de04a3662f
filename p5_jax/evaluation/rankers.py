"""Ranking baselines: popularity, rule A (transitions) and rule B (transitions and text)."""

import math
from collections.abc import Iterator
from functools import cached_property

import jax
import numpy as np

from p5_jax.answers.metrics import CUTOFFS, Outcomes, ranks
from p5_jax.counts.rules import Rules, recent
from p5_jax.evaluation.eval_sets import EvalSet, Kind
from p5_jax.prompts.sampling import RecordBatch, Sampler

_TEXT_WEIGHTS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_TUNING_USERS = 5000
_BLOCK_SCORES = 1 << 21
Scored = tuple[np.ndarray, np.ndarray]  # items and their scores


class Rankers:
    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.data, self.rules = sampler, sampler.data, Rules(sampler.data)

    def grade(self, study: EvalSet) -> dict[str, list[Outcomes]]:
        """Each baseline's outcomes, for each of the study's variants."""
        found: dict[tuple[str, str], list[Scored]] = {}
        for records, transitions, text in self._blocks(study.records):
            systems = {
                "popularity": np.broadcast_to(self.rules.popularity, transitions.shape),
                "rule A": transitions,
            }
            if text is not None:
                systems["rule B"] = transitions + self.text_weight * text
            if study.keywords:
                matching = study.keywords.matching(records.keywords)
                systems = {f"{name}, filtered": np.where(matching, x, -np.inf) for name, x in systems.items()}
            for name, scores in systems.items():
                if study.kind is Kind.ALL_ITEMS:
                    ways = {"seen kept": _top(scores), "seen hidden": _top(_hiding(scores, records))}
                else:
                    items = records.candidates.padded(int(study.records.candidates.lengths.max()), fill=-1)
                    listed = items, np.where(items >= 0, np.take_along_axis(scores, items, 1), -np.inf)
                    ways = dict.fromkeys(study.variants, listed)
                for variant in study.variants:
                    found.setdefault((name, variant), []).append(ways[variant])
        outcomes: dict[str, list[Outcomes]] = {}
        for (name, _), blocks in found.items():
            items, scores = map(np.concatenate, zip(*blocks, strict=True))
            outcomes.setdefault(name, []).append(study.ranked(items, scores, self.data.num_items))
        return outcomes

    @cached_property
    def text_weight(self) -> float:
        """Rule B's one setting, chosen by NDCG@10 on validation."""
        rows = self.sampler.some_users(self.data.rows("valid"), _TUNING_USERS)
        gains, hide = dict.fromkeys(_TEXT_WEIGHTS, 0.0), not self.sampler.users_repeat()
        for records, transitions, text in self._blocks(self.sampler.plain(rows)):
            assert text is not None
            transitions = _hiding(transitions, records) if hide else transitions
            for weight in gains:
                rank = ranks(*_top(transitions + weight * text), records.item)
                gains[weight] += len(records) * Outcomes(records.user, {"rank": rank}).measure()["NDCG@10"]
        return max(gains, key=gains.__getitem__)

    def _blocks(self, records: RecordBatch) -> Iterator[tuple[RecordBatch, np.ndarray, np.ndarray | None]]:
        """Both rules' scores, for a few records at a time, so that nothing holds users x items."""
        size, rules = max(1, _BLOCK_SCORES // self.data.num_items), self.rules
        for start in range(0, len(records), size):
            block = records.take(slice(start, start + size))
            history = block.history
            last = recent(
                history.values, history.starts + history.lengths, history.lengths, self.data.num_items
            )
            yield block, rules.by_transitions(last), rules.by_text(last) if rules.text.nnz else None


def _hiding(scores: np.ndarray, records: RecordBatch) -> np.ndarray:
    """Without the seen items. It writes into `scores` where it can."""
    scores = np.require(scores, requirements="W")
    scores[records.history.row_numbers(), records.history.flat()] = -np.inf
    return scores


def _top(scores: np.ndarray) -> Scored:
    """One more than the last cut-off, which is enough to see a tie across it.

    The best items lie in the runs of items with the highest peaks, so only those are sorted.
    """
    count, catalogue = CUTOFFS[-1] + 1, scores.shape[1]
    run = math.isqrt(catalogue // count) + 1
    peaks = np.maximum.reduceat(scores, np.arange(0, catalogue, run), 1)
    runs = np.sort(_largest(peaks, count)[1])
    items = (runs[..., None] * run + np.arange(run)).reshape(len(scores), -1)
    near = np.where(
        items < catalogue, np.take_along_axis(scores, np.minimum(items, catalogue - 1), 1), -np.inf
    )
    best, places = _largest(near, count)
    return np.where(best > -np.inf, np.take_along_axis(items, places, 1), -1), best


def _largest(x: np.ndarray, count: int) -> Scored:
    return jax.device_get(jax.lax.top_k(x, min(count, x.shape[1])))
