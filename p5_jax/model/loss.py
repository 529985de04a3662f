"""P5's loss: the mean over each example's target tokens, summed here over examples."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from p5_jax.model.dropout import Dropout
from p5_jax.model.kernels import cross_entropy
from p5_jax.model.layers import Features
from p5_jax.model.p5 import P5
from p5_jax.model.precision import in_own_precision


def summed_loss(model: P5, batch: Features, item_slots: int, seed: Array | None = None) -> Array:
    return row_losses(model, batch, item_slots, seed).sum()


@in_own_precision
def row_losses(model: P5, batch: Features, item_slots: int, seed: Array | None = None) -> Float[Array, "B"]:
    """`item_slots` is the most item tokens in one row's targets. A seed turns dropout and sampling on."""
    targets, segments = batch["targets"], batch["targets_segments"]
    weights = (segments > 0) / (segments[:, :, None] == segments[:, None, :]).sum(-1)
    drop, head, vectors = Dropout(seed, model.spec.dropout_rate), model.item_head, None
    if head is not None:
        items = targets - model.spec.vocab_size
        slots = jnp.argsort(items < 0, axis=1, stable=True)[:, : max(item_slots, 1)]
        items, item_weights, owners = (jnp.take_along_axis(x, slots, 1) for x in (items, weights, segments))
        items, item_weights = jnp.maximum(items, 0), jnp.where(items >= 0, item_weights, 0)
        vectors = head.vectors_for(batch, items, seed)
    hidden = model(batch, vectors, drop)
    with jax.named_scope("loss"):
        tokens = jnp.minimum(targets, model.item_marker)
        total = (weights * cross_entropy(model.t5.logits(hidden), tokens)).sum(1)
    if head is not None and vectors is not None and item_slots:
        with jax.named_scope("item_head"):
            query = head.ask(jnp.take_along_axis(hidden, slots[..., None], 1), vectors, batch, owners, drop)
            total += (item_weights * head.losses(query, vectors, items, seed)).sum(1)
    return total


def example_count(batch: Mapping[str, Any]) -> Array:
    return batch["targets_segments"].max(-1).sum()
