"""Carries a run's IDs over to newer data, by the user's own IDs."""

import logging

import numpy as np

from p5_jax.counts.item_text import TEXT_COLUMNS
from p5_jax.data.dataset import TRAIN, Dataset
from p5_jax.data.matching import matches
from p5_jax.errors import P5Error
from p5_jax.prompts.builder import ExampleBuilder

_log = logging.getLogger(__name__)


def remapped_builder(old: ExampleBuilder, data: Dataset) -> ExampleBuilder:
    if lost := [
        x for x in TEXT_COLUMNS if x in set(old.data.items.column_names) - set(data.items.column_names)
    ]:
        raise P5Error(f"{data.path} lacks the items' {' and '.join(lost)}. Prepare it with --items.")
    items, users = (matches(data, old.data, kind) < 0 for kind in ("item", "user"))
    if items.all():
        raise P5Error(f"{data.path} has none of the run's items. IDs must be spelt as they were in its data.")
    if data is data.original:
        new = f"{users.sum():,} of {len(users):,} users, {items.sum():,} of {len(items):,} items"
        _log.info(f"New to the run: {new}.")
    return ExampleBuilder(data, old.vocabulary.remapped(old.data, data), old.templates, old.config)


def looks_alike(builder: ExampleBuilder, data: Dataset, trained: ExampleBuilder) -> bool:
    """Whether the data has the builder's items, and differs only in columns that the model never reads."""
    fields = {name for template in trained.mixture.trained.values() for name in template.fields}
    read = {"item_id", *TEXT_COLUMNS, *(x.removeprefix("item.") for x in fields if x.startswith("item."))}
    read |= {"price"} if "details" in fields else set()
    old, new = (
        items.select(sorted(read & {*items.column_names})) for items in (builder.data.items, data.items)
    )
    return old.equals(new)


def check_unseen(old: Dataset, new: Dataset) -> None:
    """Refuses held-out rows that weights trained on `old` have seen: a user's same visit to an item."""
    users, items = (matches(new, old, kind) for kind in ("user", "item"))
    trained = (old.user.astype(np.int64) * old.num_items + old.item)[old.split == TRAIN]
    pairs, visits = np.unique(trained, return_counts=True)
    known = (users[new.user] >= 0) & (items[new.item] >= 0)
    now = (users[new.user].astype(np.int64) * old.num_items + items[new.item])[known]
    held_out = new.split[known] != TRAIN
    place = np.searchsorted(pairs, now).clip(max=len(pairs) - 1)
    seen = pairs[place] == now
    still_trained = np.bincount(place[seen & ~held_out], minlength=len(pairs))
    if leaks := (seen & held_out & (visits > still_trained)[place]).sum():
        raise P5Error(
            f"The run was trained on {leaks:,} of the rows that {new.path} holds out. "
            "Use a run that has not seen them, or hold nothing out: --split none, and no SPLIT."
        )
