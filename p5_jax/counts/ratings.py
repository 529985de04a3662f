"""How far a user's and an item's training ratings lie from the mean."""

import dataclasses

import numpy as np

from p5_jax.counts.rules import DECAY, HISTORY
from p5_jax.data.dataset import TRAIN, Dataset

LEVELS = 24
REACH = 1.5  # the outermost levels, in standard deviations of the ratings
# A mean is shrunk as if it had this many more ratings at the overall mean.
_USER_SHRINKAGE, _ITEM_SHRINKAGE = 4, 10


@dataclasses.dataclass(frozen=True)
class RatingBias:
    """Sums and counts of standardised training ratings, for each user or for each item."""

    sums: np.ndarray
    counts: np.ndarray  # with the shrinkage

    def of(self, owners: np.ndarray, own: np.ndarray | float = np.nan) -> np.ndarray:
        """`own` is the rating to leave out of each mean, or NaN. An owner of -1 has no bias."""
        means = (self.sums[owners] - np.nan_to_num(own)) / (self.counts[owners] - np.isfinite(own))
        return np.where(owners >= 0, means, 0)


@dataclasses.dataclass(frozen=True)
class RatingBiases:
    """The users' and the items' biases, in standard deviations of the training ratings."""

    standardised: np.ndarray  # for each row; NaN unless it is a rated training row
    users: RatingBias
    items: RatingBias
    mean: float = 0.0
    deviation: float = 1.0

    @staticmethod
    def of(data: Dataset) -> "RatingBiases":
        known = (data.split == TRAIN) & ~np.isnan(data.rating)
        ratings = data.rating[known]
        mean, deviation = (ratings.mean(), ratings.std() or 1) if known.any() else (0, 1)
        standardised = np.where(known, (data.rating - mean) / deviation, np.nan)

        def bias(owners: np.ndarray, size: int, shrinkage: int) -> RatingBias:
            sums, counts = (np.bincount(owners, x, size) for x in (standardised[known], None))
            return RatingBias(sums, counts + shrinkage)

        users = bias(data.user[known], data.num_users, _USER_SHRINKAGE)
        items = bias(data.item[known], data.num_items, _ITEM_SHRINKAGE)
        return RatingBiases(standardised, users, items, mean, deviation)

    def for_domain(self, target: Dataset, own_user: np.ndarray) -> "RatingBiases":
        """For another data set, reading none of its ratings: users keep their biases; items have none."""
        users = RatingBias(self.users.sums[own_user], self.users.counts[own_user])
        items = RatingBias(np.zeros(target.num_items), np.ones(target.num_items))
        return RatingBiases(np.full(len(target.user), np.nan), users, items)

    def expected(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The mean rating, moved by both biases."""
        return self.mean + self.deviation * (self.users.of(users) + self.items.of(items))

    def terms(self, data: Dataset, users: np.ndarray, items: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """[records, 3]: the user's bias, the item's, and how generous the user has lately been.

        "Lately" is before the row, or with a row of -1, at the end of the user's history.
        """
        ends = np.where(rows >= 0, data.history_end[rows], data.offsets[users + 1])
        earlier = np.maximum(ends[:, None] - 1 - np.arange(HISTORY), 0)
        expected = self.items.of(data.item[earlier], self.standardised[earlier])
        above = (data.rating[earlier] - self.mean) / self.deviation - expected
        lengths = np.where(users >= 0, ends - data.offsets[users], 0)
        counted = (np.arange(HISTORY) < lengths[:, None]) & ~np.isnan(above)
        weights = np.where(counted, DECAY ** np.arange(HISTORY), 0)
        lately = (weights * np.nan_to_num(above)).sum(1) / (weights.sum(1) + 1)
        return np.column_stack([self.users.of(users), self.items.of(items), lately])

    def levels(self, users: np.ndarray | None, items: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
        """The two biases' sum, from 0 to LEVELS - 1. A training row's own rating is left out."""
        own = np.where(rows >= 0, self.standardised[rows], np.nan)
        total = np.zeros(len(own))
        for bias, owners in ((self.users, users), (self.items, items)):
            if owners is not None:
                total = total + bias.of(owners, own)
        return np.clip((total + REACH) * LEVELS / (2 * REACH), 0, LEVELS - 1).astype(np.int32)
