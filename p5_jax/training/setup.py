"""What a new run starts from: its builder, the model's sizes and any weights that are not random."""

import dataclasses

import numpy as np

from p5_jax.counts.clusters import BRANCHES, members
from p5_jax.counts.item_text import item_tfidf
from p5_jax.counts.ratings import LEVELS
from p5_jax.data.dataset import Dataset
from p5_jax.model.config import T5Config
from p5_jax.model.heads.vectors import heaviest_words
from p5_jax.model.pretrained import Pretrained
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.vocabulary import Vocabulary
from p5_jax.runs.config import Recipe

_LEANING_STEP = 0.06  # of that line, between levels. Usual leanings then only tint a token.
_MOST_OWN_ROWS = 1 << 17  # under codes; Adam reads and writes every row at every step


def new_builder(data: Dataset, recipe: Recipe, for_model: bool = True) -> ExampleBuilder:
    source = recipe.training.pretrained
    return ExampleBuilder.build(
        data, recipe.prompts, Pretrained(source).tokenizer() if source else None, for_model
    )


def starting_model(recipe: Recipe, builder: ExampleBuilder) -> tuple[T5Config, dict[str, np.ndarray]]:
    config, training, vocabulary = recipe.model, recipe.training, builder.vocabulary
    pretrained = Pretrained(training.pretrained) if training.pretrained else None
    if pretrained:
        config = pretrained.config(config)
    config = dataclasses.replace(
        config,
        vocab_size=vocabulary.tokenizer.size,
        num_items=vocabulary.item_token_count,
        item_bias_gain=5.0,
    )
    if pretrained and training.pretrained_weights:
        weights = pretrained.weights(config)
        if config.rating_prior:
            weights["leanings"] = _leanings(weights["embedding"], vocabulary) / config.embedding_rms
    else:
        # T5's usual weights suit Adafactor, whose steps follow a weight's size. Under Adam its token rows
        # would barely move and its attention would saturate, so both are stored at the other weights' size.
        gains = {
            "embedding_gain": config.width**0.5,
            "query_gain": config.head_size**-0.5,
            "embedding_rms": 1.0,
        }
        config, weights = dataclasses.replace(config, **gains), {}  # type: ignore[arg-type]
    if config.item_scale is None:
        # A sharper softmax fits more detail, which only more data can bear: 5 for 8,000 rows, 12 for 125,000.
        scale = np.clip(0.23 * builder.data.manifest.counts["train"] ** (1 / 3), 3, 14)
        config = dataclasses.replace(config, item_scale=round(float(scale), 1))
    if config.num_items and config.item_text:
        tfidf = item_tfidf(builder.data, min_items=2)
        if tfidf.nnz:
            # Words should outweigh an item's own vector only where they tell items apart.
            gain = 10.0 if _mostly_titled(builder.data) else 1.0
            config = dataclasses.replace(config, item_words=tfidf.shape[1], item_word_gain=gain)
            weights |= {f"items.{name}": table for name, table in heaviest_words(tfidf).items()}
    if vocabulary.item_clusters is not None:
        groups, rows = (
            int(vocabulary.item_clusters.max()) // BRANCHES + 1,
            min(config.num_items, _MOST_OWN_ROWS),
        )
        config, tables = with_tree(
            dataclasses.replace(config, item_groups=groups, item_rows=rows), vocabulary
        )
        weights |= tables
    return config, weights


def with_tree(config: T5Config, vocabulary: Vocabulary) -> tuple[T5Config, dict[str, np.ndarray]]:
    """The vocabulary's codes as the model's tables, and `config` with their size."""
    assert vocabulary.item_clusters is not None
    tables = {
        "items.tree.cluster": vocabulary.item_clusters,
        "items.tree.members": members(vocabulary.item_clusters, config.item_groups),
        "items.tree.own_row": ((vocabulary.item_numbers - 1) % config.item_rows).astype(np.int32),
    }
    return dataclasses.replace(config, cluster_size=tables["items.tree.members"].shape[1]), tables


def _leanings(embedding: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """The rating prior's table, in terms that pretraining knows: a line from "terrible" to "great"."""
    bad, good = (
        embedding[row].mean(0) for row in vocabulary.tokenizer.encode(["terrible", "great"]).tolist()
    )
    steps = np.concatenate([[0, 0], np.arange(LEVELS) - (LEVELS - 1) / 2])  # after padding and "none"
    return (_LEANING_STEP * np.outer(steps, good - bad)).astype(np.float32)


def _mostly_titled(data: Dataset) -> bool:
    """Whether at least half as many titles differ as there are items."""
    return "title" in data.items.column_names and 2 * len(data.items["title"].unique()) >= data.num_items
