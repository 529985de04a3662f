"""P5's loss: the mean over each example's target tokens, summed here over examples."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from p5_jax.model.dropout import Dropout
from p5_jax.model.history import view_of
from p5_jax.model.kernels import cross_entropy
from p5_jax.model.layers import Features
from p5_jax.model.p5 import P5
from p5_jax.model.precision import in_own_precision

# A prefix's answer is an item and the end mark. That it is an item, and ends, the whole history teaches.
_PREFIX_WEIGHT = 0.5


class _Asked(NamedTuple):
    """What the item head is asked in each row."""

    tokens: Int[Array, "B M"]
    weights: Float[Array, "B M"]
    segments: Int[Array, "B M"]
    skipped: Int[Array, "B M"]
    waits: Int[Array, "B M"]


def summed_loss(model: P5, batch: Features, item_slots: int, seed: Array | None = None) -> Array:
    return row_losses(model, batch, item_slots, seed).sum()


@in_own_precision
def row_losses(model: P5, batch: Features, item_slots: int, seed: Array | None = None) -> Float[Array, "B"]:
    """`item_slots` is the most item tokens in one row's targets. A seed turns dropout and sampling on."""
    targets, segments = batch["targets"], batch["targets_segments"]
    weights = (segments > 0) / (segments[:, :, None] == segments[:, None, :]).sum(-1)
    drop, head, vectors = Dropout(seed, model.spec.dropout_rate), model.item_head, None
    if head is not None:
        slots = jnp.argsort(targets < model.spec.vocab_size, axis=1, stable=True)[:, : max(item_slots, 1)]
        asked = _item_targets(batch, weights, slots)
        items = asked.tokens - model.spec.vocab_size
        vectors = head.vectors_for(batch, jnp.maximum(items, 0), seed)
    hidden, of_prefixes = model.states(batch, vectors, drop)
    with jax.named_scope("loss"):
        tokens = jnp.minimum(targets, model.item_marker)
        total = (weights * cross_entropy(model.t5.logits(hidden), tokens)).sum(1)
    if head is not None and vectors is not None and item_slots:
        with jax.named_scope("item_head"):
            hidden = jnp.take_along_axis(hidden, slots[..., None], 1)
            if of_prefixes is not None:
                hidden = jnp.concatenate([hidden, of_prefixes], 1)
            view = view_of(model.spec, batch, asked.segments, asked.skipped, asked.waits)
            losses = head.losses(
                head.ask(hidden, vectors, batch, view, drop), vectors, jnp.maximum(items, 0), seed
            )
            total += (jnp.where(items >= 0, asked.weights, 0) * losses).sum(1)
    return total


def _item_targets(batch: Features, weights: Float[Array, "B T"], slots: Int[Array, "B M"]) -> _Asked:
    """The target tokens at `slots`, and then the prefixes' targets."""
    tokens, segments = batch["targets"], batch["targets_segments"]
    tokens, weights, segments = (jnp.take_along_axis(x, slots, 1) for x in (tokens, weights, segments))
    own = _Asked(tokens, weights, segments, skipped=jnp.zeros_like(slots), waits=jnp.zeros_like(slots))
    if "prefixes" not in batch:
        return own
    tokens, skipped = batch["prefixes"], batch["prefixes_skip"] - 1
    prefixes = _Asked(
        tokens,
        jnp.full(tokens.shape, _PREFIX_WEIGHT),
        batch["prefixes_segments"],
        skipped,
        batch["prefixes_wait"],
    )
    return jax.tree.map(lambda *both: jnp.concatenate(both, 1), own, prefixes)


def example_count(batch: Mapping[str, Any]) -> Array:
    return batch["targets_segments"].max(-1).sum()


def answer_count(batch: Mapping[str, Any]) -> Array:
    """Examples, and the prefixes that they train beside their own targets."""
    return example_count(batch) + ((batch["prefixes"] > 0).sum() if "prefixes" in batch else 0)
