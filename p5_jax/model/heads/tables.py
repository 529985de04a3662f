"""The item head's sizes and fixed tables, for a new model or for a newer catalogue."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from p5_jax import keyed_random
from p5_jax.counts.clusters import BRANCHES, members
from p5_jax.counts.item_text import ItemWords, item_words
from p5_jax.data.dataset import TRAIN, Dataset
from p5_jax.data.matching import matches
from p5_jax.model.config import ModelSpec
from p5_jax.model.heads.tree import CLUSTERS, GROUPS
from p5_jax.model.heads.vectors import heaviest_words
from p5_jax.model.p5 import P5
from p5_jax.model.weights import AbstractModel, Weights
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.item_ids import ItemIds

PREFIX = "item_head."  # of its weights' names
_MOST_ID_ROWS = 1 << 17  # of a tree head; Adam reads and writes every row at every step
_WORD_ROWS = 200  # an item with this many training rows has an ID that says as much as its words
_WIDE, _WIDE_FROM_GAIN = 256, 5
Arrays = dict[str, np.ndarray]


def new_head(spec: ModelSpec, data: Dataset, ids: ItemIds) -> tuple[ModelSpec, Arrays]:
    spec, tables = ModelSpec.of(spec, num_items=data.num_items), {}
    if spec.item_text and (words := ItemWords(data, 2, spec.any_script)).rows.nnz:
        # Words should outweigh an item's ID embedding only where they tell items apart, and IDs are rare.
        has_titles = "title" in data.items.column_names
        is_titled = has_titles and 2 * len(data.items["title"].unique()) >= data.num_items
        rows_per_item = data.popularity[data.popularity > 0].mean()
        gain = float(np.clip(_WORD_ROWS / rows_per_item, 1, 10)) if is_titled else 1.0
        spec = ModelSpec.of(spec, item_words=len(words.words), item_word_gain=round(gain, 1))
        # Many words need more room than few IDs do, but in a large catalogue that costs too much memory.
        if gain >= _WIDE_FROM_GAIN and ids.paths.shape[1] == 1 and not spec.item_width:
            spec = ModelSpec.of(spec, item_width=max(min(2 * spec.width, _WIDE), spec.width))
        tables = heaviest_words(words.rows)
    if ids.paths.shape[1] > 1:
        groups, rows = int(ids.paths[:, GROUPS].max()) + 1, min(data.num_items, _MOST_ID_ROWS)
        spec = _add_tree(tables, ModelSpec.of(spec, item_groups=groups, item_rows=rows), ids)
    return spec, {PREFIX + name: table for name, table in tables.items()}


def remapped_head(
    spec: ModelSpec, weights: Weights, old: Dataset, builder: ExampleBuilder, to_train: bool = False
) -> tuple[ModelSpec, Arrays]:
    """The weights for newer data. A new item has only its words and the median bias, and noise `to_train`."""
    arrays = {name: np.asarray(value) for name, value in weights.items()}
    new, ids = builder.data, builder.vocabulary.item_ids
    if not spec.num_items:
        return spec, arrays
    head = {name.removeprefix(PREFIX): x for name, x in arrays.items() if name.startswith(PREFIX)}
    places, spec = matches(new, old, "item"), ModelSpec.of(spec, num_items=new.num_items)
    head["bias"] = _rows(head["bias"], places, np.median(head["bias"]))
    if spec.item_groups:
        spec = _add_tree(head, spec, ids)
        if not to_train:
            head["id_row"][places < 0] = spec.item_rows
    else:
        noise = keyed_random.generator(0, "new items").normal(0, 0.02, ((places < 0).sum(), spec.item_size))
        head["id_embedding"] = _rows(head["id_embedding"], places, noise if to_train else 0)
        if spec.item_leads:
            head["successor_embedding"] = _rows(head["successor_embedding"], places, 0)
    if spec.item_words and to_train:
        numbers = {word: number for number, word in enumerate(ItemWords(old, 2, spec.any_script).words)}
        words = ItemWords(new, 2, spec.any_script)
        places = np.array([numbers.get(word, -1) for word in words.words or [""]])
        spec = ModelSpec.of(spec, item_words=len(places))
        head |= {"word_embedding": _rows(head["word_embedding"], places, 0), **heaviest_words(words.rows)}
    elif spec.item_words:  # with other words or weights, the trained items' vectors would move
        head |= heaviest_words(item_words(old, 2, spec.any_script).rows_of(new, places < 0))
    return spec, arrays | {PREFIX + name: table for name, table in head.items()}


def with_cold_items(spec: ModelSpec, weights: Weights, data: Dataset) -> Weights:
    """The weights to serve. Training has only ever pushed an item with no rows down, so it counts as new."""
    is_cold = np.bincount(data.item[data.split == TRAIN], minlength=data.num_items) == 0
    if not (spec.cold_by_text and spec.item_words and is_cold.any()):
        return weights
    bias = np.asarray(weights[f"{PREFIX}bias"])
    blank = {"bias": np.median(bias[~is_cold])}
    blank |= {"id_row": spec.item_rows} if spec.item_groups else {"id_embedding": 0, "successor_embedding": 0}
    changed = {}
    for name in weights.keys() & {PREFIX + name for name in blank}:
        changed[name] = np.array(weights[name])
        changed[name][is_cold] = blank[name.removeprefix(PREFIX)]
    return weights | jax.device_put(changed)


def with_spare_rows(spec: ModelSpec, weights: Mapping[str, Any], items: int) -> P5:
    """A model for `items` items, of which the added ones can never be an answer."""
    cluster_size = spec.cluster_size and max(spec.cluster_size, 2 * BRANCHES)  # as far as a cluster grows
    shapes, structure = _taken_apart(ModelSpec.of(spec, num_items=items, cluster_size=cluster_size))
    fills, padded = {f"{PREFIX}bias": -np.inf, f"{PREFIX}members": -1}, []
    for name, shape in shapes.items():
        table = weights[name]
        if table.shape != shape:
            spare = [(0, wanted - size) for wanted, size in zip(shape, table.shape, strict=True)]
            table = np.pad(np.asarray(table), spare, constant_values=fills.get(name, 0))
        padded.append(table)
    # With the device named, a checkpoint's arrays and remapped ones count as alike to the compiler.
    return jax.tree.unflatten(structure, jax.device_put(padded, jax.local_devices()[0]))


@functools.lru_cache(2)
def _taken_apart(spec: ModelSpec) -> tuple[dict[str, tuple[int, ...]], Any]:
    """Shapes in order, and the structure. Flax's own merge keeps weights until a garbage collection."""
    abstract = AbstractModel(spec)
    names: dict[str, Any] = {name: name for name in abstract.shapes}
    order, structure = jax.tree.flatten(abstract.model(names))
    return {name: abstract.shapes[name].shape for name in order}, structure


def _add_tree(tables: Arrays, spec: ModelSpec, ids: ItemIds) -> ModelSpec:
    tables["cluster"] = ids.paths[:, CLUSTERS].astype(np.int32)
    tables["members"] = members(tables["cluster"], spec.item_groups)
    tables["id_row"] = ((ids.numbers - 1) % spec.item_rows).astype(np.int32)
    return ModelSpec.of(spec, cluster_size=tables["members"].shape[1])


def _rows(table: np.ndarray, places: np.ndarray, otherwise: Any) -> np.ndarray:
    rows = table[places]
    rows[places < 0] = otherwise
    return rows
