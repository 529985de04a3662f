"""Finds users and items by their own IDs."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p5_jax.data.dataset import Dataset


def numbers(data: Dataset, kind: str, ids: Sequence[str | None] | pa.ChunkedArray) -> np.ndarray:
    """Each ID's row in the table of that kind, "user" or "item", or -1."""
    known = getattr(data, f"{kind}s")[f"{kind}_id"]
    asked = ids if isinstance(ids, pa.ChunkedArray) else pa.array(ids, known.type)
    return pc.index_in(asked, known).fill_null(-1).to_numpy()


def matches(data: Dataset, other: Dataset, kind: str) -> np.ndarray:
    """For each user or item of `data`, its row in `other`, or -1."""
    return numbers(other, kind, getattr(data, f"{kind}s")[f"{kind}_id"])
