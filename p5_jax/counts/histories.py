"""What a batch of histories says of each item: how often the user had it, and whether they kept it."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from p5_jax import keyed_random
from p5_jax.counts.events import OTHER_CONTEXT, RETURNED, TARGET
from p5_jax.ragged import Ragged, lookup


class Histories:
    """Records that share a history, as the lines of one order do, share the work on it.

    Each Ragged has a row for each record. Each matrix has one for each distinct history, and `at` reads it.
    """

    def __init__(self, items: Ragged, events: Ragged, catalogue: int, listed_at: np.ndarray) -> None:
        self.listed_at = listed_at  # when each record's list is made; NaN is after all of the data
        first, self.owner = distinct(keyed_random.fold(items.starts, items.lengths))
        self._items, self._codes, self.catalogue = items.take(first), events.take(first).flat(), catalogue
        self._targets = self._of(self._codes == TARGET)

    def __len__(self) -> int:
        return len(self.owner)

    @property
    def targets(self) -> Ragged:
        """Oldest first."""
        return self._targets.take(self.owner)

    @cached_property
    def context(self) -> Ragged:
        """The items of events that are neither targets nor returns, oldest first."""
        return self._of(self._codes >= OTHER_CONTEXT).take(self.owner)

    @cached_property
    def is_seen(self) -> sp.csr_array:
        return self._targets.marks(self.catalogue)

    @cached_property
    def seen(self) -> Ragged:
        """The distinct targets."""
        return Ragged.from_sparse(self.is_seen).take(self.owner)

    @cached_property
    def kept_counts(self) -> sp.csr_array:
        """How often each item was a target that was not returned."""
        counts = self._targets.counts(self.catalogue) - self._of(self._codes == RETURNED).counts(
            self.catalogue
        )
        return counts.multiply(counts > 0).tocsr()

    @cached_property
    def returned(self) -> Ragged:
        """The items that were returned in full, and not bought again since."""
        if not (self._codes == RETURNED).any():
            return Ragged.repeat([], len(self))
        places = np.flatnonzero(self._codes <= RETURNED)[::-1]  # so that the first of each pair is its latest
        pairs = (self._items.row_numbers() * self.catalogue + self._items.flat())[places]
        is_latest = np.zeros(len(self._codes), bool)
        is_latest[places[np.unique(pairs, return_index=True)[1]]] = True
        return self._of(is_latest & (self._codes == RETURNED)).take(self.owner)

    def at(self, matrix: sp.csr_array, items: np.ndarray) -> np.ndarray:
        """One of the matrices' entries for each record's own items."""
        return lookup(matrix, items, self.owner)

    def _of(self, marked: np.ndarray) -> Ragged:
        return self._items if marked.all() else self._items.where(marked)


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct key first stands, in order, and for each key its place among those."""
    _, first, owner = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return first[order], np.argsort(order)[owner]
