"""Changes to the catalogue of a run that is being served: new items, and new values for known ones."""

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


def changes_in(rows: Iterable[Any], data: Dataset) -> Changes:
    """Where several rows name one item, the later cell counts."""
    changes: Changes = {}
    for row in additions.named(rows, data):
        if row.get("item_id") is None or not (item := checked_id("item_id", row.pop("item_id"))):
            raise P5Error("Each added item needs an item_id.")
        changes.setdefault(item, {}).update({name: additions.as_cell(cell) for name, cell in row.items()})
    return changes


def changes_in_file(path: Path, data: Dataset) -> Changes:
    """From any table that `p5 prepare --items` takes."""
    changes = changes_in(lists.read_rows(path), data)
    return dict(zip(lists.respelt(list(changes), data), changes.values(), strict=True))


def amended[Run: LoadedRun](loaded: Run, changes: Changes) -> Run:
    """Another run, with the changes. If any is refused, none is made."""
    if not changes:
        return loaded
    is_new = numbers(loaded.catalogue, "item", list(changes)) < 0
    if is_new.any() and not loaded.run.spec.item_words:
        raise P5Error(
            "This run's items have no vectors from text, so it cannot take new ones, "
            f"such as {list(changes)[is_new.argmax()]!r:.60}."
        )
    return loaded.with_catalogue(additions.with_items(loaded.catalogue, changes, TEXT_COLUMNS))
