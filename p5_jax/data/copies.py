"""Held-out reviews that training has already shown, as when a shop posts one under a product's variants."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p5_jax.data.dataset import TRAIN, Dataset

# A user's own text is a copy at any length. Two users may write the same short text by chance.
DISTINCTIVE_BYTES = 100


def count_copied_reviews(data: Dataset, split: str = "test") -> int:
    """How many of a held-out split's targets have a review that stands word for word in training."""
    if "review" not in data.columns:
        return 0
    reviews = data.column("review").cast(pa.large_string())
    text = pc.index_in(reviews, reviews.drop_null().unique()).fill_null(-1).to_numpy().astype(np.int64)
    distinctive = pc.binary_length(reviews).fill_null(0).to_numpy() >= DISTINCTIVE_BYTES
    keys = text * (data.num_users + 1) + np.where(distinctive, data.num_users, data.user)
    rows = data.rows(split)
    return int(np.isin(keys[rows[text[rows] >= 0]], keys[data.split == TRAIN]).sum())
