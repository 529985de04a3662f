"""Lists of items: the model's ranking, under any filters, with or without the prior."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from p5_jax.answers.prior import CandidatePool, HistoryFeatures, lookup
from p5_jax.counts.neighbours import Neighbours
from p5_jax.decoding.predictor import BEAMS, Predictor, Ranking
from p5_jax.decoding.rater import RATING, Rated, takes_prior
from p5_jax.prompts import examples
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.templates import Template
from p5_jax.ragged import Ragged

# The ways to rank, each with its own weights: all items less the seen; all items; listed candidates;
# and listed candidates by a prompt that shows the model no history.
HIDDEN, KEPT, LISTED, BLIND = WAYS = ("hidden", "kept", "listed", "blind")
_FLAT_BEAMS = 50  # reranked under `tokens`, where a wider beam costs next to nothing
_MATCHES, _MOST_SKIPPED = 100, 5000  # items found by a request's words; and hidden ones passed over for them
_MISSING_WORD = 100  # off an item's score, which is more than scores differ by
_BLOCK = 4096


def listed_way(template: Template) -> str:
    return LISTED if "history" in template.fields else BLIND


@dataclasses.dataclass(frozen=True)
class Asked:
    """Prompts for an item, with what the filters and the prior need to know of each."""

    prompts: Examples
    field: str
    history: Ragged
    excluded: Ragged | None = None
    allowed: np.ndarray | None = None  # whether each item may be listed at all
    keywords: Ragged | None = None  # of requests in words

    def take(self, index: np.ndarray | slice) -> "Asked":
        excluded, keywords = (None if x is None else x.take(index) for x in (self.excluded, self.keywords))
        prompts, history = examples.take(self.prompts, index), self.history.take(index)
        return Asked(prompts, self.field, history, excluded, self.allowed, keywords)

    def hidden(self, way: str) -> Ragged:
        own = self.excluded or Ragged.repeat([], len(self.history))
        return Ragged.join([own, self.history]) if way == HIDDEN else own


def permitted(items: np.ndarray, excluded: Ragged | None, allowed: np.ndarray | None) -> np.ndarray:
    """`items` [records, C], with -1 for those that are filtered out or repeated."""
    gone = items < 0
    if excluded is not None:
        gone |= lookup(excluded.marks(max(items.max(), excluded.flat().max(initial=0)) + 1), items) > 0
    if allowed is not None:
        gone |= ~allowed[items]
    order = np.argsort(items, 1, kind="stable")
    gone[np.arange(len(items))[:, None], order[:, 1:]] |= np.diff(np.take_along_axis(items, order, 1)) == 0
    return np.where(gone, -1, items)


@dataclasses.dataclass(frozen=True)
class Ranked:
    alone: Ranking  # by the model
    pool: CandidatePool | None  # for the prior

    def by(self, weights: np.ndarray | None) -> Ranking:
        if weights is None or self.pool is None:
            return self.alone
        return Ranking.of(self.pool.items, self.pool.scores(weights))


class Ranker:
    """Without `neighbours`, the model ranks alone. `weights` has the ways in which the prior is on."""

    def __init__(
        self,
        predictor: Predictor,
        neighbours: Neighbours | None = None,
        weights: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.predictor, self.weights, self._neighbours = predictor, weights or {}, neighbours

    def ask(self, template: Template, records: RecordBatch) -> Asked:
        return Asked(self.predictor.prompts(template, records), template.target_fields[0], records.history)

    def all_items(self, asked: Asked, ways: Sequence[str], count: int) -> list[Ranked]:
        """At least the best `count` items, for each of the ways HIDDEN or KEPT, from one encoder pass."""
        starts = range(0, len(asked.history), _BLOCK)
        blocks = [self._block(asked.take(slice(start, start + _BLOCK)), ways, count) for start in starts]
        return [_stacked(parts) for parts in zip(*blocks, strict=True)]

    def listed(self, asked: Asked, candidates: Ragged) -> Ranked:
        items = permitted(candidates.matrix(), asked.excluded, asked.allowed)
        scores = self.predictor.score(asked.prompts, asked.field, items)
        history = self._history_features(asked)
        return Ranked(
            Ranking.of(items, scores),
            CandidatePool(items, history.features(items, scores)) if history else None,
        )

    def best(self, asked: Asked, way: str, count: int, candidates: Ragged) -> Ranking:
        """The ranking to serve: of the candidates in a listed way, or else `count` or more of all items."""
        ranker = self if way in self.weights else Ranker(self.predictor)
        listed = way in (LISTED, BLIND)
        ranked = ranker.listed(asked, candidates) if listed else ranker.all_items(asked, [way], count)[0]
        return self.served(ranked, asked, way)

    def served(self, ranked: Ranked, asked: Asked, way: str) -> Ranking:
        """With the prior if it is on, and with the items that have a request's words first."""
        ranking = ranked.by(self.weights.get(way))
        if asked.keywords is None:
            return ranking
        missing = self.predictor.builder.sampler.keywords.missing(asked.keywords, ranking.items)
        return Ranking.of(ranking.items, ranking.scores - _MISSING_WORD * missing)

    def corrected(self, template: Template, records: RecordBatch, ratings: np.ndarray) -> np.ndarray | None:
        """The model's ratings with the prior, if it is on for this prompt."""
        if RATING not in self.weights or not takes_prior(template):
            return None
        return Rated.of(self.predictor.builder, ratings, records).scores(self.weights[RATING])

    def _history_features(self, asked: Asked) -> HistoryFeatures | None:
        return HistoryFeatures(self._neighbours, asked.history) if self._neighbours else None

    def _block(self, asked: Asked, ways: Sequence[str], count: int) -> list[Ranked]:
        history, flat = self._history_features(asked), len(self.predictor.trie(asked.field).levels) == 1
        # Beside the model's best, the prior's items compete, and for each way those that match a request.
        shared = (
            history.suggestions(asked.allowed, KEPT in ways)
            if history
            else np.zeros((len(asked.history), 0), int)
        )
        suggested = [shared, *(self._matches(asked, way, count) for way in ways)]
        beams = max(count, _FLAT_BEAMS if history and flat else BEAMS)
        tops, scored = self.predictor.search(
            asked.prompts,
            asked.field,
            beams,
            list(map(asked.hidden, ways)),
            asked.allowed,
            np.hstack(suggested),
        )
        scores = np.split(scored, np.cumsum([part.shape[1] for part in suggested[:-1]]), 1)
        found = []
        for number, (way, top) in enumerate(zip(ways, tops, strict=True), 1):
            if not history and asked.keywords is None:
                found.append(Ranked(top, None))
                continue
            items = permitted(
                np.hstack([top.items, shared, suggested[number]]), asked.hidden(way), asked.allowed
            )
            own = np.where(items >= 0, np.hstack([top.scores, scores[0], scores[number]]), -np.inf)
            pool = CandidatePool(items, history.features(items, own)) if history else None
            found.append(Ranked(top if asked.keywords is None else Ranking.of(items, own), pool))
        return found

    def _matches(self, asked: Asked, way: str, count: int) -> np.ndarray:
        """[requests, C]: items that have a request's words, in case the model's own best do not."""
        if asked.keywords is None:
            return np.zeros((len(asked.history), 0), int)
        hidden, count = asked.hidden(way), max(count, _MATCHES)
        spare = min(int(hidden.lengths.max()), _MOST_SKIPPED)
        keywords = self.predictor.builder.sampler.keywords
        items = permitted(
            keywords.best_matches(asked.keywords, count + spare, asked.allowed).matrix(), hidden, None
        )
        return Ragged.from_matrix(items, items >= 0).head(count).padded(count, fill=-1)


def _stacked(parts: Sequence[Ranked]) -> Ranked:
    alone = Ranking(np.vstack([p.alone.items for p in parts]), np.vstack([p.alone.scores for p in parts]))
    pools = [part.pool for part in parts if part.pool]
    if not pools:
        return Ranked(alone, None)
    return Ranked(
        alone, CandidatePool(np.vstack([p.items for p in pools]), np.vstack([p.features for p in pools]))
    )
