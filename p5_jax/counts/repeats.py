"""How often users come back to an item, in training rows."""

from functools import cached_property

import numpy as np

from p5_jax.data.dataset import Dataset

_COMMON = 0.05
LEAST_REPEATS = 0.01  # of the targets. Below this, what is learnt or fitted about them is noise.
_SHRINKAGE = 5  # an item's rate counts this many more targets at the overall rate


class Repeats:
    """A repeat is a target whose user has had the item before."""

    def __init__(self, data: Dataset) -> None:
        self._data = data

    @cached_property
    def _counts(self) -> np.ndarray:
        """Each item's repeats."""
        data, rows = self._data, self._data.rows("train")
        pairs = np.sort(data.user[rows].astype(np.int64) * data.num_items + data.item[rows])
        return np.bincount(pairs[1:][np.diff(pairs) == 0] % data.num_items, minlength=data.num_items)

    @cached_property
    def share(self) -> float:
        return float(self._counts.sum() / max(self._data.popularity.sum(), 1))

    @property
    def are_common(self) -> bool:
        return self.share > _COMMON

    @cached_property
    def rates(self) -> np.ndarray:
        """For each item, the share of its targets that are repeats."""
        return (self._counts + _SHRINKAGE * self.share) / (self._data.popularity + _SHRINKAGE)
