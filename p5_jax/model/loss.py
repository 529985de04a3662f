"""P5's loss: the mean over each example's target tokens, summed here over examples."""

import jax
import jax.numpy as jnp

from p5_jax.model.dropout import Dropout
from p5_jax.model.t5 import T5, Features, logits


def summed_loss(model: T5, batch: Features, item_slots: int, seed: jax.Array | None = None) -> jax.Array:
    """`item_slots` is the most item tokens in one row's targets. A seed turns dropout on."""
    items = model.item_vectors()
    hidden = model(batch, items, Dropout(seed, model.config.dropout_rate))
    targets, segments = batch["targets"], batch["targets_segments"]
    weights = (segments > 0) / (segments[:, :, None] == segments[:, None, :]).sum(-1)
    total = (
        weights * _cross_entropy(*model.text_head(hidden), jnp.minimum(targets, model.item_marker))
    ).sum()
    if items is not None and item_slots:
        item = targets - model.config.vocab_size
        slots = jnp.argsort(item < 0, axis=1, stable=True)[:, :item_slots]
        item, weights = (jnp.take_along_axis(x, slots, 1) for x in (item, weights))
        head = model.item_head(jnp.take_along_axis(hidden, slots[..., None], 1), items)
        total += ((item >= 0) * weights * _cross_entropy(*head, jnp.maximum(item, 0))).sum()
    return total


def example_count(batch: Features) -> jax.Array:
    return batch["targets_segments"].max(-1).sum()


def _cross_entropy(queries: jax.Array, table: jax.Array, targets: jax.Array) -> jax.Array:
    # The target's logit is worked out apart, which spares the gradient a scatter into all the logits.
    chosen = jnp.sum(queries.astype(jnp.float32) * table[targets].astype(queries.dtype), -1)
    return jax.nn.logsumexp(logits(queries, table), -1) - chosen
