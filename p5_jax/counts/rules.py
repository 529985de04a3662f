"""Two rules that score items from a history and train nothing. The baselines and the prior share them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from p5_jax.counts.item_text import item_words
from p5_jax.data.dataset import Dataset
from p5_jax.ragged import Ragged

REACH = 10  # items this far apart in a history count as a transition
HISTORY = 20
DECAY = 0.7
_BLOCK_ROWS = 500_000


class Rules:
    """Transitions between items in training histories, and the similarity of their texts."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        self.popularity = data.popularity.astype(np.float32)

    def transition_blocks(self) -> Iterator[sp.csr_array]:
        """[source, target], some sources at a time.

        Pairs are weighted 1/distance, or half that in reverse, and damped by both items' counts.
        """
        data, counts = self.data, np.maximum(self.popularity, 1)
        targets = data.rows("train")
        user, item = np.pad(data.user[targets], REACH, constant_values=-1), data.item[targets]
        by_item, ends = np.argsort(item, kind="stable"), np.cumsum(self.popularity, dtype=np.int64)
        steps = np.array([step for step in range(-REACH, REACH + 1) if step])
        weights = (np.where(steps > 0, 1, 0.5) / np.abs(steps)).astype(np.float32)
        for sources in np.split(np.arange(data.num_items), np.flatnonzero(np.diff(ends // _BLOCK_ROWS)) + 1):
            rows = by_item[ends[sources[0]] - int(self.popularity[sources[0]]) : ends[sources[-1]]]
            row, step = np.nonzero(user[REACH + rows[:, None] + steps] == user[REACH + rows, None])
            source, target = item[rows[row]], item[rows[row] + steps[step]]
            values = weights[step] * counts[source] ** -0.5 * counts[target] ** -0.2
            places = source - np.int32(sources[0]), target
            yield sp.csr_array((values, places), (len(sources), data.num_items))

    @cached_property
    def transitions(self) -> sp.csr_array:
        return sp.vstack(list(self.transition_blocks()), "csr")

    @cached_property
    def text(self) -> sp.csr_array:
        return item_words(self.data).rows

    def by_transitions(self, recent: sp.csr_array, items: np.ndarray | None = None) -> np.ndarray:
        """[histories, items], for all items or for these."""
        scores = recent @ self.transitions
        return (scores if items is None else scores[:, items]).toarray()

    def by_text(self, recent: sp.csr_array, items: np.ndarray | None = None) -> np.ndarray:
        if items is not None:
            return (recent @ self.text @ self.text[items].T).toarray()
        return np.ascontiguousarray((self.text @ (recent @ self.text).T.toarray()).T)


def recent(history: Ragged, catalogue: int, most: int = HISTORY, decay: float = DECAY) -> sp.csr_array:
    """[histories, items]: each history's last items, weighted by their age."""
    row, age = np.nonzero(np.arange(most) < history.lengths[:, None])
    items = history.values[(history.starts + history.lengths)[row] - 1 - age]
    return Ragged.of(items, np.minimum(history.lengths, most)).counts(catalogue, decay**age)
