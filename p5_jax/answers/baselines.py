"""What the baselines share. Each learns from training rows, and is tuned on validation."""

import math
from collections.abc import Iterator
from functools import cached_property

import jax
import numpy as np

from p5_jax.answers.filters import Filters
from p5_jax.answers.metrics import CUTOFFS, Outcomes, ranks
from p5_jax.counts.rules import Rules, recent
from p5_jax.decoding.predictor import Ranking
from p5_jax.model.kernels import top_k
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.templates import Template

MOST_TEXTS = 200_000  # training rows that a text baseline reads
_TEXT_WEIGHTS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_TUNING_USERS = 5000
_BLOCK_SCORES = 1 << 21

_top_k = jax.jit(top_k, static_argnums=(1, 2))


class Baselines:
    """The data that baselines learn from. `own_user` maps the users of another domain to its own."""

    def __init__(self, builder: ExampleBuilder, own_user: np.ndarray | None = None) -> None:
        self.builder, self.data, self.own_user = builder, builder.data, own_user
        self._rules = Rules(builder.data)

    def rows(self, template: Template, split: str = "train") -> np.ndarray:
        rows = self.data.rows(split)
        return rows[self.builder.mixture.fills(template, rows, split)]

    def user_means(self, template: Template, users: np.ndarray) -> np.ndarray:
        """The mean training ratings of another domain's users."""
        assert self.own_user is not None
        data, train = self.data, self.rows(template)
        sums, counts = (np.bincount(data.user[train], x, data.num_users) for x in (data.rating[train], None))
        means = np.where(counts > 0, sums / np.maximum(counts, 1), data.rating[train].mean())
        return means[self.own_user[users]]

    def item_scores(self, records: RecordBatch) -> Iterator[tuple[RecordBatch, dict[str, np.ndarray]]]:
        """Blocks of the records, each with every ranking baseline's scores of all items."""
        for block, transitions, text in self._blocks(records):
            popularity = np.broadcast_to(self._rules.popularity, transitions.shape)
            scores = {"popularity": popularity, "rule A": transitions}
            if text is not None:
                scores["rule B"] = transitions + self.text_weight * text
            yield block, scores

    @cached_property
    def text_weight(self) -> float:
        """Rule B's one setting, chosen by NDCG@10 on validation."""
        sampler, gains = self.builder.sampler, dict.fromkeys(_TEXT_WEIGHTS, 0.0)
        filters = Filters(hide_seen=not sampler.users_repeat())
        rows = sampler.some_users(self.data.rows("valid"), _TUNING_USERS)
        for block, transitions, text in self._blocks(sampler.plain(rows)):
            assert text is not None
            transitions = filters.mask(transitions, block.history)
            for weight in gains:
                rank = ranks(best_items(transitions + weight * text), block.item)
                gains[weight] += len(block) * Outcomes(block.user, {"rank": rank}).measure()["NDCG@10"]
        return max(gains, key=gains.__getitem__)

    def _blocks(self, records: RecordBatch) -> Iterator[tuple[RecordBatch, np.ndarray, np.ndarray | None]]:
        """Both rules' scores, for a few records at a time, so that nothing holds users x items."""
        size, rules = max(1, _BLOCK_SCORES // self.data.num_items), self._rules
        for start in range(0, len(records), size):
            block = records.take(slice(start, start + size))
            last = recent(block.history, self.data.num_items)
            yield block, rules.by_transitions(last), rules.by_text(last) if rules.text.nnz else None


def best_items(scores: np.ndarray) -> Ranking:
    """Of each row's scores of all items, one more than the last cut-off, which shows a tie across it."""
    count = CUTOFFS[-1] + 1
    best, items = jax.device_get(_top_k(scores, count, math.isqrt(scores.shape[1] // count) + 1))
    return Ranking(np.where(best > -np.inf, items, -1), best)
