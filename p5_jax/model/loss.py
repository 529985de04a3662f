"""P5's loss: the mean over each example's target tokens, summed here over examples."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from p5_jax.model.dropout import Dropout
from p5_jax.model.kernels import cross_entropy
from p5_jax.model.layers import Features
from p5_jax.model.t5 import T5


def summed_loss(model: T5, batch: Features, item_slots: int, seed: jax.Array | None = None) -> jax.Array:
    return row_losses(model, batch, item_slots, seed).sum()


def row_losses(model: T5, batch: Features, item_slots: int, seed: jax.Array | None = None) -> jax.Array:
    """`item_slots` is the most item tokens in one row's targets. A seed turns dropout and sampling on."""
    targets, segments = batch["targets"], batch["targets_segments"]
    weights = (segments > 0) / (segments[:, :, None] == segments[:, None, :]).sum(-1)
    drop, head, table = Dropout(seed, model.config.dropout_rate), model.items, None
    if head is not None:
        slots = jnp.argsort(targets < head.first_token, axis=1, stable=True)[:, : max(item_slots, 1)]
        items, item_weights, owners = (
            jnp.take_along_axis(x, slots, 1) for x in (targets - head.first_token, weights, segments)
        )
        items, item_weights, sample = jnp.maximum(items, 0), item_weights * (items >= 0), head.sample(seed)
        table = head.table_for(batch, items, sample)
    hidden = model(batch, table, drop)
    total = (weights * cross_entropy(model.text_logits(hidden), jnp.minimum(targets, model.item_marker))).sum(
        1
    )
    if head is not None and table is not None and item_slots:
        query = head.ask(jnp.take_along_axis(hidden, slots[..., None], 1), table, batch, owners, drop)
        total += (item_weights * head.losses(query, table, items, sample)).sum(1)
    return total


def example_count(batch: Mapping[str, Any]) -> jax.Array:
    return batch["targets_segments"].max(-1).sum()
