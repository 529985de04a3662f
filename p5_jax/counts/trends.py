"""What was popular lately, as of any moment, from the training targets before that moment."""

import numpy as np
from jaxtyping import Float, Int

from p5_jax.data.dataset import Dataset, once_per_dataset

# A target's weight falls by a factor of e while this share of all targets follows it.
# Counting targets and not seconds suits a log of a week as well as one of ten years.
MEMORIES = (0.01, 0.08)
_APART = 50  # e-folds between one item's targets and the next item's, so that one running sum serves all


class Trends:
    """Each item's decayed count of targets, under each of the MEMORIES."""

    def __init__(self, data: Dataset) -> None:
        rows = data.rows("train")
        rows = rows[~np.isnan(data.time[rows])]
        self._times = np.sort(data.time[rows])
        self._ticks = len(rows) + 1
        keys = self._keys(data.item[rows], data.time[rows])
        self._sorted = np.sort(np.concatenate([[-1], keys]))
        self._log_counts = []
        for memory in MEMORIES:
            items, ticks = np.divmod(self._sorted, self._ticks)
            heights = ticks / (memory * self._ticks) + items * (1 / memory + _APART)
            self._log_counts.append((np.logaddexp.accumulate(heights) - heights).astype(np.float32))
        self._final = self.at(np.arange(data.num_items + 1)[None], np.array([np.nan]))[-1][0]

    def final(self, items: np.ndarray) -> np.ndarray:
        """The counts after every target, under the longest memory. An item that was added since has none."""
        return self._final.take(items, mode="clip")

    def at(self, items: Int[np.ndarray, "R C"], times: Float[np.ndarray, "R"]) -> list[np.ndarray]:
        """For each memory, the counts [R, C] just before these times. NaN means after every target."""
        keys = self._keys(np.maximum(items, 0), times[:, None])
        latest = np.searchsorted(self._sorted, keys) - 1
        since = keys - self._sorted[latest]
        is_own = since <= keys % self._ticks
        return [
            np.where(is_own, np.exp(logs[latest] - since / (memory * self._ticks)), 0)
            for memory, logs in zip(MEMORIES, self._log_counts, strict=True)
        ]

    def _keys(self, items: np.ndarray, times: np.ndarray) -> np.ndarray:
        """By item, and then by how many targets came earlier."""
        return items.astype(np.int64) * self._ticks + np.searchsorted(self._times, times)


@once_per_dataset
def trends_of(data: Dataset) -> Trends:
    return Trends(data)
