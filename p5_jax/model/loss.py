"""P5's loss: the mean over each example's target tokens, summed here over examples."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from p5_jax.model.dropout import Dropout
from p5_jax.model.layers import Features
from p5_jax.model.t5 import T5


def summed_loss(model: T5, batch: Features, item_slots: int, seed: jax.Array | None = None) -> jax.Array:
    """`item_slots` is the most item tokens in one row's targets. A seed turns dropout on."""
    items = model.item_vectors()
    drop = Dropout(seed, model.config.dropout_rate)
    hidden = model(batch, items, drop)
    targets, segments = batch["targets"], batch["targets_segments"]
    weights = (segments > 0) / (segments[:, :, None] == segments[:, None, :]).sum(-1)
    total = (
        weights * _cross_entropy(model.text_logits(hidden), jnp.minimum(targets, model.item_marker))
    ).sum()
    if model.items is not None and items is not None and item_slots:
        item = targets - model.config.vocab_size
        slots = jnp.argsort(item < 0, axis=1, stable=True)[:, :item_slots]
        item, weights, segments = (jnp.take_along_axis(x, slots, 1) for x in (item, weights, segments))
        scores = model.items.logits(
            jnp.take_along_axis(hidden, slots[..., None], 1), items, batch, segments, drop
        )
        total += ((item >= 0) * weights * _cross_entropy(scores, jnp.maximum(item, 0))).sum()
    return total


def example_count(batch: Mapping[str, Any]) -> jax.Array:
    return batch["targets_segments"].max(-1).sum()


@jax.custom_vjp
def _cross_entropy(logits: jax.Array, targets: jax.Array) -> jax.Array:
    """Its gradient is written out, so that it is one pass over the logits with no scatter into them."""
    return _forward(logits, targets)[0]


def _forward(logits: jax.Array, targets: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    total = jax.nn.logsumexp(logits, -1, keepdims=True)
    chosen = jnp.take_along_axis(logits, targets[..., None], -1, mode="clip")
    return (total - chosen)[..., 0], (logits, total, targets)


def _backward(saved: tuple[jax.Array, ...], gradient: jax.Array) -> tuple[jax.Array, None]:
    logits, total, targets = saved
    return gradient[..., None] * (jnp.exp(logits - total) - jax.nn.one_hot(targets, logits.shape[-1])), None


_cross_entropy.defvjp(_forward, _backward)
