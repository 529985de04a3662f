"""Carries a run's builder and weights over to newer data, by the user's own IDs."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from p5_jax import keyed_random
from p5_jax.counts.item_text import TEXT_COLUMNS, ItemWords
from p5_jax.data.dataset import TRAIN, Dataset
from p5_jax.data.matching import matches
from p5_jax.errors import P5Error
from p5_jax.model.config import T5Config
from p5_jax.model.heads.vectors import heaviest_words
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.training.setup import with_tree

_log = logging.getLogger(__name__)


def builder(old: ExampleBuilder, data: Dataset) -> ExampleBuilder:
    if lost := [
        name
        for name in TEXT_COLUMNS
        if name in old.data.items.column_names and name not in data.items.column_names
    ]:
        raise P5Error(
            f"{data.path} lacks the items' {' and '.join(lost)}. Prepare it with --items, as the run's was."
        )
    items, users = (matches(data, old.data, kind) < 0 for kind in ("item", "user"))
    if items.all():
        raise P5Error(f"{data.path} has none of the run's items. IDs must be spelt as they were in its data.")
    _log.info(
        f"New to the run: {users.sum():,} of {len(users):,} users, {items.sum():,} of {len(items):,} items."
    )
    return ExampleBuilder(data, old.vocabulary.carried(old.data, data), old.templates, old.config)


def check_unseen(old: Dataset, new: Dataset) -> None:
    """Refuses held-out rows that weights trained on `old` have seen: a user's same visit to an item."""
    users, items = (matches(new, old, kind) for kind in ("user", "item"))
    pairs, visits = np.unique(
        old.user[old.split == TRAIN].astype(np.int64) * old.num_items + old.item[old.split == TRAIN],
        return_counts=True,
    )
    known = (users[new.user] >= 0) & (items[new.item] >= 0)
    now, held_out = (
        (users[new.user].astype(np.int64) * old.num_items + items[new.item])[known],
        new.split[known] != TRAIN,
    )
    place = np.searchsorted(pairs, now).clip(max=len(pairs) - 1)
    seen = pairs[place] == now
    still_trained = np.bincount(place[seen & ~held_out], minlength=len(pairs))
    if leaks := (seen & held_out & (visits > still_trained)[place]).sum():
        raise P5Error(
            f"The run was trained on {leaks:,} of the rows that {new.path} holds out. "
            "Use a run that has not seen them, or hold nothing out: --split none, and no SPLIT."
        )


def model(
    config: T5Config,
    weights: Mapping[str, Any],
    old: ExampleBuilder,
    new: ExampleBuilder,
    to_train: bool = False,
) -> tuple[T5Config, dict[str, np.ndarray]]:
    """A new item has only its words and the median bias; `to_train`, some noise too."""
    found = {name: np.asarray(value) for name, value in weights.items()}
    if not config.num_items:
        return config, found
    places = matches(new.data, old.data, "item")
    config = dataclasses.replace(config, num_items=len(places))
    found["items.bias"] = _rows(found["items.bias"], places, np.median(found["items.bias"]))
    if config.item_groups:
        config, tables = with_tree(config, new.vocabulary)
        if not to_train:
            tables["items.tree.own_row"][places < 0] = config.item_rows  # past the end, which reads as zeros
        found |= tables
    else:
        noise = keyed_random.generator(0, "new items").normal(
            0, 0.02 * to_train, ((places < 0).sum(), config.width)
        )
        found["items.own"] = _rows(found["items.own"], places, noise)
        if config.item_leads:
            found["items.leads"] = _rows(found["items.leads"], places, 0)
    if config.item_words:
        before = ItemWords(old.data, min_items=2)
        if to_train:
            now, number = ItemWords(new.data, min_items=2), {x: n for n, x in enumerate(before.words)}
            rows, places = now.rows, np.array([number.get(word, -1) for word in now.words or [""]])
            config = dataclasses.replace(config, item_words=len(places))
            found["items.words"] = _rows(found["items.words"], places, 0)
        else:  # with other words or weights, the trained items' vectors would move
            rows = before.rows_of(new.data)
        found |= {f"items.{name}": table for name, table in heaviest_words(rows).items()}
    return config, found


def _rows(table: np.ndarray, places: np.ndarray, otherwise: Any) -> np.ndarray:
    rows = table[places]
    rows[places < 0] = otherwise
    return rows
