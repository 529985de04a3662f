"""Finds users and items by their own IDs."""

import weakref
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from p5_jax.data.dataset import Dataset

_indexes: weakref.WeakKeyDictionary[Dataset, dict[str, dict[str, int]]] = weakref.WeakKeyDictionary()


def numbers(data: Dataset, kind: str, ids: Sequence[str | None]) -> np.ndarray:
    """Each ID's row in the table of that kind, "user" or "item", or -1. The first call builds an index."""
    indexes = _indexes.setdefault(data.original if kind == "user" else data, {})
    if kind not in indexes and any(ids):
        known = getattr(data, f"{kind}s")[f"{kind}_id"].to_pylist()
        indexes[kind] = {name: row for row, name in enumerate(known)}
    index = indexes.get(kind, {})
    return np.array([index.get(name or "", -1) for name in ids], np.int32)


def matches(data: Dataset, other: Dataset, kind: str) -> np.ndarray:
    """For each user or item of `data`, its row in `other`, or -1."""
    asked, known = (getattr(one, f"{kind}s")[f"{kind}_id"] for one in (data, other))
    return pc.index_in(asked, known).fill_null(-1).to_numpy()
