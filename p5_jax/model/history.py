"""How the model reads a history whose prefixes share one pass of the encoder.

A history's items attend only to what precedes them, so the encoder's states up to an item are those that
the prompt would have if it ended there. Nothing that is fed to the encoder may then depend on a later item.
An item's age does, so it is counted for each decoder position, from the newest item that the position reads.

Axes: B rows, M decoder positions, S input tokens, D width, H heads.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Bool, Float, Int

from p5_jax.model.config import ModelSpec
from p5_jax.model.kernels import by_bucket
from p5_jax.model.layers import Features, additive, embed_feature, normal
from p5_jax.prompts.tokenizer import EOS

# Of ages and of delays. As with a token feature, bucket 1 means "none", and 2 is the nearest.
BUCKETS = 32
_EXACT_AGES = 16


class View(NamedTuple):
    """What some decoder positions read of their prompts. An axis M may be 1 where they all read alike."""

    is_visible: Bool[Array, "B M S"]
    ages: Int[Array, "B M S"]  # buckets of items back from the newest visible one
    # Buckets of seconds back from it or, in a second set of buckets, from the request if its time is known.
    delays: Int[Array, "B M S"] | None = None
    newest: Int[Array, "B M"] | None = None  # its place, or -1 in a prompt with no history
    waits: Int[Array, "B M"] | None = None  # buckets of seconds from it to the request


def view_of(
    spec: ModelSpec,
    batch: Features,
    segments: Int[Array, "B M"],
    skipped: Int[Array, "B M"] | None = None,
    waits: Int[Array, "B M"] | None = None,
) -> View:
    """For positions that answer the examples numbered `segments`, without their `skipped` newest items.

    A position whose `waits` feature is missing or 0 takes its prompt's.
    """
    is_own = segments[:, :, None] == batch["inputs_segments"][:, None]
    if not spec.causal_history:
        return View(is_own, jnp.minimum(batch["inputs_recency"], BUCKETS - 1)[:, None])
    recency = batch["inputs_recency"]
    is_history = recency > 1
    # An end mark straight after a history would tell a whole history from a prefix.
    is_word = ~is_history & ~((batch["inputs"] == EOS) & _before(is_history))
    ages = recency[:, None] - 1 - (0 if skipped is None else skipped[..., None])
    newest = jnp.where(is_own & (ages == 1), jnp.arange(recency.shape[1]), -1).max(-1)
    view = View(is_own & (is_word[:, None] | (ages > 0)), _age_buckets(ages), newest=newest)
    if not spec.has_times:
        return view
    delay = batch["inputs_delay"]
    own_delay, own_wait = (
        jnp.take_along_axis(x, jnp.maximum(newest, 0), 1) for x in (delay, batch["inputs_wait"])
    )
    waits = own_wait if waits is None else jnp.where(waits > 0, waits, own_wait)
    is_told = waits > 1
    delays = _between(delay[:, None], own_delay[..., None], jnp.where(is_told, waits - 2, 0)[..., None])
    return view._replace(
        delays=jnp.where(is_told[..., None] & (delays > 1), BUCKETS + delays, delays),
        waits=jnp.where(is_told, _delay_buckets(waits - 2), 1),
    )


class HistoryReader(nnx.Module):
    """The biases by age and by time that attention gets, and the state that the decoder starts from."""

    def __init__(self, spec: ModelSpec, rngs: nnx.Rngs) -> None:
        self.spec, sizes = spec, {"bucket": BUCKETS, "bias_head": spec.heads}
        if spec.recency:
            self.age_bias = normal(rngs, 0, **sizes)
        self.marker = normal(rngs, 0, embed=spec.width)
        if spec.has_times:
            self.delay_bias = normal(rngs, 0, bucket=2 * BUCKETS, bias_head=spec.heads)
            self.encoder_delay_bias = normal(rngs, 0, **sizes)
            self.gap_embedding, self.wait_embedding = (
                normal(rngs, 0, value=BUCKETS, embed=spec.width) for _ in range(2)
            )

    def embed(self, batch: Features) -> Float[Array, "B S D"]:
        """What marks a token as a history's, and the time since the item before it."""
        x = (batch["inputs_recency"] > 1)[..., None] * self.marker[...]
        if self.spec.has_times:
            delay = batch["inputs_delay"]
            x += embed_feature(self.gap_embedding[...], _between(_before(delay), delay))
        return x

    def encoder_bias(self, batch: Features) -> Float[Array, "B H S S"]:
        """The words before a history see one another, as do those after it, which also see all the rest."""
        segments, recency = batch["inputs_segments"], batch["inputs_recency"]
        block = jnp.cumsum(recency != _before(recency), 1)
        bias = additive((segments[:, :, None] == segments[:, None]) & (block[:, :, None] >= block[:, None]))
        if self.spec.has_times:
            delay = batch["inputs_delay"]
            bias += self._by_head(self.encoder_delay_bias, _between(delay[:, None], delay[..., None]))
        return bias

    def memory_bias(self, view: View) -> Float[Array, "B H M S"]:
        bias = self._by_head(self.age_bias, view.ages) if self.spec.recency else jnp.zeros(())
        if view.delays is not None:
            bias += self._by_head(self.delay_bias, view.delays)
        return bias

    def start(self, encoded: Float[Array, "B S D"], view: View) -> Float[Array, "B M D"]:
        """The newest item's state, and how long after it the request comes, at the size of token vectors."""
        assert view.newest is not None
        x = jnp.take_along_axis(encoded, jnp.maximum(view.newest, 0)[..., None], 1).astype(jnp.float32)
        x *= jax.lax.rsqrt(jnp.vecdot(x, x)[..., None] / self.spec.width + 1e-6)
        if view.waits is not None:
            x += self.spec.embedding_gain * embed_feature(self.wait_embedding[...], view.waits)
        return jnp.where(view.newest[..., None] >= 0, x * self.spec.embedding_rms, 0)

    def _by_head(self, table: nnx.Param, buckets: Array) -> Array:
        return jnp.stack(by_bucket(self.spec.bias_gain * table[...], buckets), 1)


def _before(x: Array) -> Array:
    """Each token's neighbour on the left."""
    return jnp.pad(x[:, :-1], ((0, 0), (1, 0)))


def _age_buckets(ages: Array) -> Array:
    """Exact when near, and then two for each doubling."""
    far = 1 + _EXACT_AGES + _bits(jnp.minimum(ages, 1 << 15) ** 2) - (_EXACT_AGES**2).bit_length()
    return jnp.clip(jnp.where(ages < _EXACT_AGES, 1 + ages, far), 1, BUCKETS - 1)


def _between(earlier: Array, later: Array, more: Array | int = 0) -> Array:
    """The bucket of the time between two tokens, from their `delay` features, and `more` seconds."""
    return jnp.where((earlier > 1) & (later > 1), _delay_buckets(earlier - later + more), 1)


def _delay_buckets(seconds: Array) -> Array:
    """One for each doubling."""
    return jnp.minimum(2 + _bits(jnp.maximum(seconds, 0)), BUCKETS - 1)


def _bits(x: Array) -> Array:
    return 32 - jax.lax.clz(x.astype(jnp.int32))
