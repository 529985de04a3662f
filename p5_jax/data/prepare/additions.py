"""Items that join an open data set or change in it, with their text cleaned as `prepare` cleans it."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from p5_jax.data.dataset import Dataset
from p5_jax.data.item_columns import prepared_names
from p5_jax.data.matching import numbers
from p5_jax.data.prepare.text import join_categories, strip_markup
from p5_jax.errors import P5Error

Changes = dict[str, dict[str, str | None]]  # by item ID and then by column; None empties a cell
_MOST_COLUMNS = 200


def named(rows: Iterable[Any], data: Dataset) -> list[dict[str, Any]]:
    """Under the prepared table's names: `movieId` gives `item_id`, and `genres` `categories`."""
    found: dict[tuple[str, ...], dict[str, str]] = {}
    renamed = []
    for row in rows:
        if not isinstance(row, Mapping) or not all(isinstance(name, str) for name in row):
            raise P5Error('Each item must map columns to values, as in {"item_id": "7", "stock": 0}.')
        if (header := tuple(row)) not in found:
            found[header] = prepared_names(header, data.items.column_names)
        renamed.append({name: row[column] for column, name in found[header].items()})
    return renamed


def as_cell(value: Any) -> str | None:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        value = join_categories(json.dumps(value, default=list))
    if not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT"):  # pandas' gaps
        return None
    return " ".join(strip_markup(str(value)).encode(errors="replace").decode().split()) or None


def with_items(old: Dataset, changes: Changes) -> Dataset:
    """A copy in which known items have the given cells, and the others follow."""
    ids, items = list(changes), old.items
    places = numbers(old, "item", ids)
    is_new = places < 0
    places[is_new] = len(items) + np.arange(is_new.sum())
    added = pa.table({"item_id": pa.array(ids, pa.string()).filter(is_new)})
    items = pa.concat_tables([items, added], promote_options="default").combine_chunks()
    names = dict.fromkeys(name for cells in changes.values() for name in cells)
    if len(names.keys() | items.column_names) > max(_MOST_COLUMNS, items.num_columns):
        raise P5Error(f"The items can have at most {_MOST_COLUMNS} columns.")
    columns = dict(zip(items.column_names, items.columns, strict=True))
    for name in names:
        given = [at for at, item in enumerate(ids) if name in changes[item]]
        earlier = (
            columns[name].cast(pa.string()).chunks if name in columns else [pa.nulls(len(items), pa.string())]
        )
        cells = pa.concat_arrays([*earlier, pa.array([changes[ids[at]][name] for at in given], pa.string())])
        order = np.arange(len(items))
        order[places[given]] = len(items) + np.arange(len(given))
        columns[name] = cells.take(order)
    fingerprint = hashlib.sha256(repr([old.manifest.fingerprint, changes]).encode()).hexdigest()
    return old.with_items(pa.table(columns), fingerprint)
