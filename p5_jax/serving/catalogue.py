"""Changes to the catalogue of a run that is being served: new items, and new values for known ones."""

import itertools
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from p5_jax.counts.item_text import TEXT_COLUMNS
from p5_jax.data.dataset import Dataset
from p5_jax.data.matching import numbers
from p5_jax.data.prepare import additions, lists
from p5_jax.data.prepare.additions import Changes
from p5_jax.errors import P5Error
from p5_jax.runs.loaded import LoadedRun
from p5_jax.serving.values import checked_id

_log = logging.getLogger(__name__)


def changes_in(rows: Iterable[Any], data: Dataset) -> Changes:
    """Where several rows name one item, the later cell counts."""
    changes: Changes = {}
    for row in additions.named(rows, data):
        if row.get("item_id") is None or not (item := checked_id("item_id", row.pop("item_id"))):
            raise P5Error("Each added item needs an item_id.")
        changes.setdefault(item, {}).update({name: additions.as_cell(cell) for name, cell in row.items()})
    return changes


def changes_in_file(path: Path, loaded: LoadedRun) -> Changes:
    """From any table that `p5 prepare --items` takes. One with no row of use is the wrong file."""
    written = changes_in(lists.read_rows(path), loaded.catalogue)
    changes = dict(zip(lists.respelt(path, list(written), loaded.catalogue), written.values(), strict=True))
    if changes and len(_unusable(loaded, changes)) == len(changes):
        raise P5Error(f"{path} has none of the run's items. {_reason(loaded, next(iter(changes)))}")
    return changes


def amended[Run: LoadedRun](loaded: Run, changes: Changes) -> Run:
    """Another run, with the changes. If any is refused, none is made."""
    for item in _unusable(loaded, changes):
        raise P5Error(_reason(loaded, item))
    return loaded.with_catalogue(additions.with_items(loaded.catalogue, changes)) if changes else loaded


def usable(loaded: LoadedRun, changes: Changes) -> Changes:
    """Without the items that this run can neither find nor add, of which a file of stock often has some."""
    if left_out := _unusable(loaded, changes):
        _log.warning(
            f"Leaving out {len(left_out):,} of {len(changes):,} items. {_reason(loaded, left_out[0])}"
        )
    gone = set(left_out)
    return {item: cells for item, cells in changes.items() if item not in gone}


def _unusable(loaded: LoadedRun, changes: Changes) -> list[str]:
    texts, is_new = _text_columns(loaded), numbers(loaded.catalogue, "item", list(changes)) < 0
    return [item for item in itertools.compress(changes, is_new) if not any(map(changes[item].get, texts))]


def _text_columns(loaded: LoadedRun) -> list[str]:
    """Those by which the model can know a new item."""
    names = loaded.run.builder.data.items.column_names if loaded.run.spec.item_words else []
    return [name for name in TEXT_COLUMNS if name in names]


def _reason(loaded: LoadedRun, item: str) -> str:
    if texts := _text_columns(loaded):
        return f"Item {item!r:.60} is new, so it needs its {' or '.join(texts)}."
    return f"This run's items have no vectors from text, so it cannot take new ones, such as {item!r:.60}."
