"""Lists for items and not for a user: alternatives to an item, and what goes with some items.

Both score the whole catalogue, so a rule never leaves them short. Their constants were chosen on the
validation splits of the data sets in docs/shop.md. Axes: R records, I items.
"""

from collections.abc import Callable
from functools import cached_property
from typing import ClassVar

import numpy as np
import scipy.sparse as sp
from jaxtyping import Float

from p5_jax.answers.answerer import Answerer
from p5_jax.answers.filters import Filters
from p5_jax.answers.kind import Line
from p5_jax.answers.ranking import served_lines
from p5_jax.counts.item_text import text_rows
from p5_jax.counts.neighbours import enlarged
from p5_jax.counts.pairs import Pairs, pairs_of, without_own
from p5_jax.data.item_columns import item_column
from p5_jax.decoding.predictor import Ranking
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.ragged import Ragged

_BLOCK_SCORES = 1 << 22
_DOUBT = 5  # votes. An item with fewer of its own leans on the other evidence.


class Related:
    """A list for each record's given items, which are never listed themselves."""

    name: ClassVar[str]
    field: ClassVar[str]  # of a request, which gives the items

    def __init__(self, answerer: Answerer) -> None:
        self.data, self._neighbours = answerer.builder.data, answerer.neighbours
        self._predictor = answerer.predictor

    def scores(self, given: Ragged) -> Float[np.ndarray, "R I"]:
        """On the scale of log-probabilities, so that a boost means the same in every list."""
        raise NotImplementedError

    def serve(self, given: Ragged, filters: Filters) -> list[Line]:
        def ranker(index: np.ndarray, own: Filters) -> Ranking:
            return best_related(self.scores, given.take(index), own.count or 0, self.data.num_items, own)

        def scorer(some: RecordBatch, items: np.ndarray) -> np.ndarray:
            blocks = _blocks(len(some), self.data.num_items)
            return np.vstack(
                [np.take_along_axis(self.scores(some.history.take(x)), items[x], 1) for x in blocks]
            )

        nobody = np.full(len(given), -1)
        records = RecordBatch.of(nobody, nobody, np.full(len(given), np.nan), given)
        lines = served_lines(self.data, records, filters, ranker, scorer, self._predictor)
        for at in np.flatnonzero(given.lengths == 0):
            lines[at]["fallback"] = "popularity"
        return lines

    def _model_cosines(self, marks: sp.csr_array) -> Float[np.ndarray, "R I"] | float:
        """With the mean of the given items' vectors, if the model has any."""
        if (vectors := self._predictor.item_vectors) is None:
            return 0.0
        vectors = vectors[: self.data.num_items]
        return _unit(marks @ vectors) @ vectors.T

    def _shares(self, pairs: Pairs) -> tuple[sp.csr_array, np.ndarray]:
        """Each companion's share of an item's votes, and the share that is left in doubt."""
        count = self.data.num_items
        each = 1 / (_DOUBT + np.pad(pairs.totals, (0, count - len(pairs.totals))))
        return _scaled(enlarged(pairs.votes, count), each), _DOUBT * each

    @cached_property
    def _popularity(self) -> np.ndarray:
        """Each item's share."""
        counts = self._neighbours().popularity + 1
        return counts / counts.sum()


class Similar(Related):
    """Alternatives: like in text, category and the model's vector, and looked at in the same visits."""

    name, field = "similar", "item_id"
    TEXT, MODEL, CATEGORY, SEEN, POPULARITY = 6.0, 2.0, 4.0, 1.0, 0.3

    def scores(self, given: Ragged) -> Float[np.ndarray, "R I"]:
        marks = given.marks(self.data.num_items)
        scores = (marks @ self._features @ self._holders).toarray()
        scores += self.MODEL * self._model_cosines(marks) + self.POPULARITY * np.log(self._popularity)
        seen = (marks @ self._seen_with).tocoo()
        scores[seen.row, seen.col] += self.SEEN * np.log1p(100 * seen.data)
        return scores

    @cached_property
    def _features(self) -> sp.csr_array:
        """[items, words and categories], whose products are the weighted sum of two cosines."""
        parts = [self.TEXT**0.5 * text_rows(self.data)]
        if "categories" in self.data.items.column_names:
            paths = item_column(self.data, "categories").groups
            parts.append(_scaled(paths, np.sqrt(self.CATEGORY / np.maximum(paths.sum(1), 1))))
        return sp.hstack(parts, "csr", np.float32)

    @cached_property
    def _holders(self) -> sp.csr_array:
        return self._features.T.tocsr()

    @cached_property
    def _seen_with(self) -> sp.csr_array:
        return self._shares(pairs_of(self.data.original)[1])[0]


class Together(Related):
    """Companions: from orders, and for an item with few of those, from transitions, text and the model."""

    name, field = "together", "items"
    TRANSITIONS, TEXT, MODEL, POPULARITY = 0.6, 0.15, 1.0, -0.05
    SHARPNESS = 1.25  # one item's strong companion beats a weak companion of several
    _FLOOR = 1e-4

    def scores(self, given: Ragged) -> Float[np.ndarray, "R I"]:
        marks = given.marks(self.data.num_items)
        chances = (marks @ self._companions).toarray() + self._FLOOR * self._popularity
        scores = np.log(chances) / self.SHARPNESS + self.POPULARITY * np.log(self._popularity)
        return scores + self.MODEL * self._model_cosines(marks)

    @cached_property
    def _companions(self) -> sp.csr_array:
        neighbours, (ordered, doubt) = self._neighbours(), self._shares(pairs_of(self.data.original)[0])
        alike = without_own(neighbours.text).power(4) @ sp.diags_array(np.sqrt(self._popularity))
        guessed = self.TRANSITIONS * _summing_to_one(without_own(neighbours.transitions))
        guessed += self.TEXT * _summing_to_one(alike)
        return (ordered + _scaled(guessed, doubt)).power(self.SHARPNESS).astype(np.float32)


RELATED = {kind.name: kind for kind in (Similar, Together)}


def related(answerer: Answerer, name: str) -> Related:
    """Its tables are kept with the answerer."""
    if name not in answerer.related:
        answerer.related[name] = RELATED[name](answerer)
    return answerer.related[name]


def best_related(
    scores: Callable[[Ragged], np.ndarray],
    given: Ragged,
    count: int,
    catalogue: int,
    filters: Filters | None = None,
) -> Ranking:
    """The best items by these scores, but for the given ones and any that the filters leave out."""
    filters = filters or Filters()
    hidden = Ragged.join([given, filters.excluded or given.head(0)])
    blocks = _blocks(len(given), catalogue)
    return Ranking.stack(
        [Ranking.best(scores(given.take(x)), count, hidden.take(x), filters.allowed) for x in blocks]
    )


def _blocks(records: int, catalogue: int) -> list[slice]:
    size = max(1, _BLOCK_SCORES // catalogue)
    return [slice(start, start + size) for start in range(0, records, size)]


def _scaled(table: sp.csr_array, by_row: np.ndarray) -> sp.csr_array:
    return (sp.diags_array(by_row.astype(np.float32)) @ table).tocsr()


def _summing_to_one(table: sp.csr_array) -> sp.csr_array:
    return _scaled(table, 1 / np.maximum(table.sum(1), 1e-30))


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
