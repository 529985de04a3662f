"""A plain T5, over packed rows.

Axes: B rows, S input tokens, T target tokens, N beams, L slots of a cache, D width, H heads, V vocabulary.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Bool, Float, Int

from p5_jax.device import tuning
from p5_jax.model import layers
from p5_jax.model.config import ModelSpec
from p5_jax.model.dropout import Dropout
from p5_jax.model.kernels import logits
from p5_jax.model.layers import KeysValues, Memory, Norm, PositionBias, additive, normal


class Step(NamedTuple):
    """Where one decoder step stands. Its N tokens go into the caches' slots from `slot` on."""

    caches: list[KeysValues]
    slot: Array | int
    positions: Int[Array, "L"]  # the place in an answer that each slot holds, or will
    visible: Bool[Array, "B N L"]


class T5(nnx.Module):
    """The encoder and decoder take vectors, so that a caller can add to the tokens' embeddings."""

    def __init__(self, spec: ModelSpec, rngs: nnx.Rngs) -> None:
        self.spec, sizes = spec, {"vocab": spec.vocab_size, "embed": spec.width}
        self.embedding = normal(rngs, 1 / spec.embedding_gain, **sizes)
        self.lm_head = None if spec.tied_head else normal(rngs, spec.width**-0.5, **sizes)
        self.encoder_bias = PositionBias(spec, rngs, bidirectional=True)
        self.encoder_layers = nnx.List([layers.EncoderLayer(spec, rngs) for _ in range(spec.encoder_layers)])
        self.encoder_norm = Norm(spec)
        self.decoder_bias = PositionBias(spec, rngs, bidirectional=False)
        self.decoder_layers = nnx.List([layers.DecoderLayer(spec, rngs) for _ in range(spec.decoder_layers)])
        self.decoder_norm = Norm(spec)

    @property
    def dtype(self) -> jnp.dtype:
        return jnp.dtype(tuning().dtype if self.spec.dtype in ("auto", "mixed") else self.spec.dtype)

    def embed(self, tokens: Int[Array, "B S"]) -> Float[Array, "B S D"]:
        return self.embedding[...].at[tokens].get(mode="clip") * self.spec.embedding_gain

    @jax.named_scope("encoder")
    def encode(
        self, x: Float[Array, "B S D"], bias: Float[Array, "B H S S"], drop: Dropout
    ) -> Float[Array, "B S D"]:
        """`bias` masks what a token may not attend to."""
        # Segments are contiguous, so distances within the row serve for every example in it.
        bias = self.encoder_bias.square(x.shape[1]) + bias
        x = drop(x.astype(self.dtype))
        for layer in self.encoder_layers:
            x = layer(x, bias, drop)
        return drop(self.encoder_norm(x))

    def memory(self, encoded: Float[Array, "B S D"], queries: int) -> list[Memory]:
        """What each decoder layer reads of the prompt, for this many decoder positions in a row."""
        return [layer.cross_attention.memory(encoded, queries) for layer in self.decoder_layers]

    def decode(
        self,
        x: Float[Array, "B T D"],
        segments: Int[Array, "B T"],
        memory: Sequence[Memory],
        memory_bias: Float[Array, "B H T S"],
        drop: Dropout,
    ) -> Float[Array, "B T D"]:
        """The final states of all positions at once, as in training."""
        places = jnp.arange(segments.shape[1])
        visible = (segments[:, :, None] == segments[:, None, :]) & (places[:, None] >= places)
        bias = self.decoder_bias(places, places) + additive(visible)
        return self._decode(x, bias, memory, memory_bias, drop, None)[0]

    @jax.named_scope("decoder")
    def decode_first(
        self, x: Float[Array, "B T D"], memory: Sequence[Memory], memory_bias: Array, drop: Dropout
    ) -> Float[Array, "B T D"]:
        """As `decode`, where each position begins an answer of its own."""
        x = drop(x.astype(self.dtype))
        for layer, read in zip(self.decoder_layers, memory, strict=True):
            x = layer.first_tokens(x, read, memory_bias, drop)
        return drop(self.decoder_norm(x))

    def empty_caches(self, rows: int, slots: int) -> list[KeysValues]:
        zeros = jnp.zeros((rows, self.spec.heads, slots, self.spec.head_size), self.dtype)
        return [(zeros, zeros)] * self.spec.decoder_layers

    def decode_step(
        self, x: Float[Array, "B N D"], step: Step, memory: Sequence[Memory], memory_bias: Array
    ) -> tuple[Float[Array, "B N D"], list[KeysValues]]:
        """The final state of one more token for each beam, and the caches with those tokens in them."""
        bias = self.decoder_bias(step.positions[step.slot][None], step.positions) + additive(step.visible)
        return self._decode(x, bias, memory, memory_bias, Dropout(), step)

    @jax.named_scope("lm_head")
    def logits(
        self, hidden: Float[Array, "B T D"], tokens: Array | slice = slice(None)
    ) -> Float[Array, "B T V"]:
        """For the whole vocabulary, or for `tokens` alone."""
        if self.lm_head is not None:
            return logits(hidden, self.lm_head[tokens])
        return logits(hidden * (self.spec.embedding_gain * self.spec.width**-0.5), self.embedding[tokens])

    @jax.named_scope("decoder")
    def _decode(
        self,
        x: Array,
        bias: Array,
        memory: Sequence[Memory],
        memory_bias: Array,
        drop: Dropout,
        step: Step | None,
    ) -> tuple[Array, list[KeysValues]]:
        x, caches = drop(x.astype(self.dtype)), []
        for index, layer in enumerate(self.decoder_layers):
            cached = (step.caches[index], step.slot) if step else None
            x, cache = layer(x, bias, memory[index], memory_bias, drop, cached)
            caches.append(cache)
        return drop(self.decoder_norm(x)), caches
