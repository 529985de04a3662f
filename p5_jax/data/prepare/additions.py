"""Items that join an open data set, with their text read as `prepare` reads an item table's."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from p5_jax.data import columns
from p5_jax.data.dataset import Dataset
from p5_jax.data.matching import numbers
from p5_jax.data.prepare.text import join_categories, strip_markup
from p5_jax.errors import P5Error

_log = logging.getLogger(__name__)


def named(row: Mapping[str, Any]) -> dict[str, Any]:
    """The row under the prepared table's names: `movieId` gives `item_id`, and `genres` `categories`."""
    fields = columns.match(list(row), columns.ITEMS, {})
    others = columns.other_names(list(row), fields.values(), "item")
    return {"item_id" if name == "item" else name: row[x] for name, x in (fields | others).items()}


def with_items(
    old: Dataset, ids: Sequence[str], rows: Sequence[Mapping[str, Any]], needed: Sequence[str]
) -> Dataset:
    """A copy with more items, from `named` rows. Each must have one of the `needed` columns."""
    known = old.items.column_names
    if unused := sorted({name for row in rows for name in row} - set(known)):
        _log.warning(f"Leaving out {', '.join(unused)}: the run's items have only {', '.join(known)}.")
    if not all(ids) or len(set(ids)) < len(ids) or (numbers(old, "item", ids) >= 0).any():
        raise P5Error("Each added item needs an item_id that no other item has.")
    cells = {
        name: list(ids) if name == "item_id" else [_text(row.get(name)) for row in rows]
        for name in known
        if old.items[name].type == pa.string()
    }
    texts = [name for name in needed if name in known]
    if not all(map(any, zip(*(cells[name] for name in texts), strict=True))):
        raise P5Error(f"Each added item needs its {' or '.join(texts)}.")
    added = pa.table({name: pa.array(values, pa.string()) for name, values in cells.items()})
    fingerprint = hashlib.sha256(repr([old.manifest.fingerprint, cells]).encode()).hexdigest()
    return old.with_items(added, fingerprint)


def _text(value: Any) -> str | None:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        value = join_categories(json.dumps(value, default=list))
    if not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT"):  # pandas' gaps
        return None
    return " ".join(strip_markup(str(value)).split()) or None
