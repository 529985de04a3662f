"""How far a user's and an item's training ratings lie from the mean."""

import dataclasses

import numpy as np

from p5_jax.data.dataset import TRAIN, Dataset

LEVELS = 24
_REACH = 1.5  # the outermost levels, in standard deviations of the ratings
# A mean is shrunk as if it had this many more ratings at the overall mean.
_USER_SHRINKAGE, _ITEM_SHRINKAGE = 4, 10


@dataclasses.dataclass(frozen=True)
class Leaning:
    """Sums and counts of standardised training ratings, for each user or for each item."""

    sums: np.ndarray
    counts: np.ndarray  # with the shrinkage

    def of(self, owners: np.ndarray, own: np.ndarray) -> np.ndarray:
        """`own` is the rating to leave out of each mean, or NaN. An owner of -1 has no leaning."""
        return (
            (owners >= 0) * (self.sums[owners] - np.nan_to_num(own)) / (self.counts[owners] - ~np.isnan(own))
        )


@dataclasses.dataclass(frozen=True)
class RatingPrior:
    standardised: np.ndarray  # for each row; NaN unless it is a rated training row
    users: Leaning
    items: Leaning

    @staticmethod
    def of(data: Dataset) -> "RatingPrior":
        known = (data.split == TRAIN) & ~np.isnan(data.rating)
        standardised = np.full(len(known), np.nan)
        if known.any():
            ratings = data.rating[known]
            standardised[known] = (ratings - ratings.mean()) / (ratings.std() or 1)

        def leaning(owners: np.ndarray, size: int, shrinkage: int) -> Leaning:
            return Leaning(
                np.bincount(owners, standardised[known], size), np.bincount(owners, None, size) + shrinkage
            )

        users = leaning(data.user[known], data.num_users, _USER_SHRINKAGE)
        return RatingPrior(standardised, users, leaning(data.item[known], data.num_items, _ITEM_SHRINKAGE))

    def for_domain(self, target: Dataset, own_user: np.ndarray) -> "RatingPrior":
        """For another data set, reading none of its ratings: users keep their leanings; items have none."""
        users = Leaning(self.users.sums[own_user], self.users.counts[own_user])
        items = Leaning(np.zeros(target.num_items), np.ones(target.num_items))
        return RatingPrior(np.full(len(target.user), np.nan), users, items)

    def levels(
        self, users: np.ndarray | None, items: np.ndarray | None, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """The two leanings' sum, from 0 to LEVELS - 1. A training row's own rating is left out."""
        own = np.array([np.nan]) if rows is None else np.where(rows >= 0, self.standardised[rows], np.nan)
        total = np.zeros(len(own))
        for leaning, owners in ((self.users, users), (self.items, items)):
            if owners is not None:
                total = total + leaning.of(owners, own)
        return np.clip((total + _REACH) * LEVELS / (2 * _REACH), 0, LEVELS - 1).astype(np.int32)
