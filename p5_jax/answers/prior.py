"""The prior: counted terms that are added to the model's answer, by a few fitted weights.

Axes: R records, C candidates, T terms.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from jaxtyping import Float, Int

from p5_jax.counts.histories import Histories
from p5_jax.counts.neighbours import Neighbours, heaviest
from p5_jax.counts.rules import HISTORY, recent
from p5_jax.counts.trends import Trends
from p5_jax.decoding.predictor import Ranking
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.ragged import Ragged, lookup

# Added where users repeat, or where histories hold other events than targets.
REPEAT_TERMS = ("count", "lately", "repeat_rate", "context", "context_transitions")
# Added where the log has times: popularity when the list is made, over two spans, and at the data's end.
TREND_TERMS = ("trend", "slow_trend", "final_trend")
# Added for listed candidates with texts. Few of them are among the neighbours that the other terms know.
PROFILE_TERM = "profile"
RATING_TERMS = ("offset", "model", "user", "item", "lately")
Weights = Mapping[str, float]  # by term; one that is missing is 0
_SUGGESTED = 20  # by each rule
_LONG_MEMORY = 200, 0.97  # events, and the decay with each
_PULL = 1.0  # towards the model alone, as strong as about this many records


class HistoryFeatures:
    """What the rules make of a block of histories. Each argument that may be None adds its terms."""

    def __init__(
        self,
        neighbours: Neighbours,
        histories: Histories,
        repeat_rates: np.ndarray | None,
        trends: Trends | None,
        texts: sp.csr_array | None,
    ) -> None:
        self._histories, self._popularity = histories, neighbours.popularity
        self._repeat_rates, self._trends, self._texts = repeat_rates, trends, texts
        targets, catalogue = histories.targets, histories.catalogue
        tables = neighbours.transitions, neighbours.text, neighbours.reverse
        latest = [recent(targets, catalogue, most) for most in (HISTORY, 1)]
        self._scores = [weights @ table for weights in latest for table in tables]
        if repeat_rates is not None:
            self._context = recent(histories.context, catalogue, *_LONG_MEMORY)
            self._context_transitions = recent(histories.context, catalogue) @ neighbours.transitions

    @cached_property
    def _lately(self) -> sp.csr_array:
        return recent(self._histories.targets, self._histories.catalogue, *_LONG_MEMORY)

    def suggestions(self, allowed: np.ndarray | None, with_seen: bool) -> Int[np.ndarray, "R C"]:
        """Padded with -1: each rule's best unseen items, and maybe the latest and the commonest seen ones."""
        histories, repeats = self._histories, self._repeat_rates is not None
        columns = [histories.targets.tail(HISTORY).padded(HISTORY, fill=-1)] if with_seen else []
        # The rules are stacked, since for a few histories each sparse operation costs more than its work.
        rules = [*self._scores[:2], *([self._context] if repeats else [])]
        scores = sp.vstack(rules, "csr")
        scores -= scores.multiply(histories.is_seen[np.tile(histories.owner, len(rules))])
        if repeats and with_seen:
            scores = sp.vstack([scores, histories.kept_counts[histories.owner], self._lately], "csr")
        if allowed is not None:
            scores.data *= allowed[scores.indices]
        best = Ragged.from_sparse(heaviest(scores, _SUGGESTED)).padded(_SUGGESTED, fill=-1)
        return np.hstack([*columns, *best.reshape(-1, len(histories), _SUGGESTED)])

    def pool(self, items: Int[np.ndarray, "R C"], model: Float[np.ndarray, "R C"]) -> "CandidatePool":
        """For these items, and the model's log-probabilities of them."""
        histories, looked_up = self._histories, [lookup(scores, items) for scores in self._scores]
        transitions, text, reverse, last_transitions, last_text, last_reverse = looked_up
        seen = histories.at(histories.is_seen, items)
        terms = {
            "model": np.where(items >= 0, model, 0),
            "transitions": transitions,
            "log_transitions": _log(transitions),
            "text": text,
            "squared_text": text**2,
            "reverse": _log(reverse),
            "last_transitions": _log(last_transitions),
            "last_text": last_text,
            "last_reverse": _log(last_reverse),
            "popularity": np.log1p(self._popularity[items]),
            "seen": seen,
        }
        if self._repeat_rates is not None:
            terms["count"] = np.log1p(histories.at(histories.kept_counts, items))
            terms["lately"] = np.log1p(lookup(self._lately, items))
            terms["repeat_rate"] = np.where(seen, self._repeat_rates[items], 0)
            terms["context"] = np.log1p(lookup(self._context, items))
            terms["context_transitions"] = _log(lookup(self._context_transitions, items))
        if self._trends is not None:
            terms["trend"], terms["slow_trend"] = np.log1p(self._trends.at(items, histories.listed_at))
            terms["final_trend"] = np.log1p(self._trends.final(items))
        if self._texts is not None:
            terms[PROFILE_TERM] = _profile_similarity(self._lately, self._texts, items)
        return CandidatePool(items, np.stack(list(terms.values()), -1, dtype=np.float32), tuple(terms))


@dataclasses.dataclass(frozen=True)
class CandidatePool:
    """The items that compete for each record's list, with the prior's terms for each."""

    items: Int[np.ndarray, "R C"]  # distinct in a row, but for -1
    terms: Float[np.ndarray, "R C T"]
    names: Sequence[str]  # of the terms, of which the first is the model's

    @staticmethod
    def stack(pools: Sequence["CandidatePool"]) -> "CandidatePool":
        items, terms = np.vstack([x.items for x in pools]), np.vstack([x.terms for x in pools])
        return CandidatePool(items, terms, pools[0].names)

    def take(self, index: np.ndarray) -> "CandidatePool":
        return CandidatePool(self.items[index], self.terms[index], self.names)

    def scores(self, weights: Weights) -> Float[np.ndarray, "R C"]:
        factors = np.array([weights.get(term, 0) for term in self.names], np.float32)
        return np.where(self.items >= 0, (self.terms * factors).sum(-1), -np.inf)

    def predictions(self, scores: Float[np.ndarray, "R C"]) -> Ranking:
        return Ranking.of(self.items, scores)

    def fit(self, records: RecordBatch, part: slice) -> Weights:
        """The weights under which a softmax over each pool in `part` makes its target likeliest."""
        from scipy.optimize import minimize  # slow to import
        from scipy.special import logsumexp

        alone, hit = np.eye(len(self.names))[0], self.items[part] == records.item[part, None]
        terms, real = self.terms[part][hit.any(1)].astype(float), self.items[part][hit.any(1)] >= 0
        wanted = self.terms[part][hit].sum(0, dtype=float)

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            scores, away = np.where(real, terms @ weights, -np.inf), weights - alone
            totals = logsumexp(scores, 1, keepdims=True)
            expected = np.exp(scores - totals).ravel() @ terms.reshape(-1, len(weights))
            return totals.sum() - wanted @ weights + _PULL * away @ away / 2, expected - wanted + _PULL * away

        best = minimize(loss, alone, jac=True, method="L-BFGS-B", tol=1e-6).x if hit.any() else alone
        return dict(zip(self.names, best.tolist(), strict=True))


@dataclasses.dataclass(frozen=True)
class RatingTerms:
    """The model's expected ratings, with the RATING_TERMS that correct them."""

    alone: Float[np.ndarray, "R"]
    terms: Float[np.ndarray, "R T"]
    levels: tuple[float, ...]

    def scores(self, weights: Weights) -> Float[np.ndarray, "R"]:
        return self.alone + self.terms @ [weights.get(term, 0) for term in RATING_TERMS]

    def predictions(self, scores: Float[np.ndarray, "R"]) -> Float[np.ndarray, "R"]:
        return np.clip(scores, self.levels[0], self.levels[-1])

    def fit(self, records: RecordBatch, part: slice) -> Weights:
        """Ridge regression on what the model got wrong in `part`."""
        x, errors = self.terms[part], (records.rating - self.alone)[part]
        best = np.linalg.solve(x.T @ x + _PULL * np.eye(x.shape[1]), x.T @ errors)
        return dict(zip(RATING_TERMS, best.tolist(), strict=True))


def _profile_similarity(
    weights: sp.csr_array, texts: sp.csr_array, items: Int[np.ndarray, "R C"]
) -> Float[np.ndarray, "R C"]:
    """Each item's summed cosine with the texts of a whole history, over the root of that history's weight."""
    profiles, words = weights @ texts, texts[np.maximum(items, 0).ravel()].tocoo()
    if not words.nnz:
        return np.zeros(items.shape)
    profiles.sort_indices()
    products = words.data * profiles[words.row // items.shape[1], words.col]
    sums = np.bincount(words.row, products, items.size).reshape(items.shape)
    return sums / np.sqrt(np.maximum(weights.sum(1), 1))[:, None]


def _log(transitions: np.ndarray) -> np.ndarray:
    return np.log1p(10 * transitions)
