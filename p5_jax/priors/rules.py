"""Scores for every item from a history, by two rules that train nothing."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from p5_jax.data.dataset import TRAIN, Dataset
from p5_jax.priors.text import item_tfidf

REACH = 10  # items this far apart in a history count as a transition
HISTORY = 20
DECAY = 0.7


class Rules:
    def __init__(self, data: Dataset) -> None:
        self.data = data
        self.popularity = np.bincount(data.item[data.split == TRAIN], minlength=data.num_items).astype(
            np.float32
        )

    @cached_property
    def transitions(self) -> sp.csr_array:
        """[source, target]: pairs weighted 1/distance, plus half the reverse, damped by item counts."""
        data = self.data
        user, item = data.user[data.split == TRAIN], data.item[data.split == TRAIN]
        forward = sp.csr_array((data.num_items, data.num_items), dtype=np.float32)
        for distance in range(1, REACH + 1):
            same = np.flatnonzero(user[distance:] == user[:-distance])
            weights = np.full(len(same), 1 / distance, np.float32)
            forward += sp.csr_array((weights, (item[same], item[same + distance])), forward.shape)
        counts = np.maximum(self.popularity, 1)
        return sp.csr_array(
            sp.diags_array(counts**-0.5) @ (forward + 0.5 * forward.T) @ sp.diags_array(counts**-0.2)
        )

    @cached_property
    def text(self) -> sp.csr_array:
        return item_tfidf(self.data)

    def recent(self, starts: np.ndarray, lengths: np.ndarray) -> sp.csr_array:
        """[histories, items]: the last items of the given runs of rows, each weighted by its age."""
        history, age = np.nonzero(np.arange(HISTORY) < lengths[:, None])
        items = self.data.item[(starts + lengths - 1)[history] - age]
        return sp.csr_array(
            ((DECAY**age).astype(np.float32), (history, items)), (len(starts), self.data.num_items)
        )

    def by_transitions(self, recent: sp.csr_array) -> np.ndarray:
        return (recent @ self.transitions).toarray()

    def by_text(self, recent: sp.csr_array) -> np.ndarray:
        return (self.text @ (recent @ self.text).T.toarray()).T
