"""A batch of encoded prompts, and the decoder stepping over their answers.

All of a prompt's hypotheses sit side by side in its one decoder row. They share the encoder's keys and
values and one cache, and each sees only its ancestors' slots, so no cache is ever copied between beams.
"""

import jax
import jax.numpy as jnp

from p5_jax.model.dropout import Dropout
from p5_jax.model.layers import Features, KeysValues, additive
from p5_jax.model.t5 import T5


class Session:
    def __init__(self, model: T5, items: jax.Array | None, batch: Features, positions: jax.Array) -> None:
        """`positions` gives, for each slot of the cache, the place in an answer that it will hold."""
        self.model, self.items, self.positions = model, items, positions
        self._batch = batch
        self.rows = len(batch["inputs"])
        self._memory = model.memory(model.encode(batch, items, Dropout()))
        self._memory_bias = additive(batch["inputs_segments"][:, None, :] > 0)

    def empty_caches(self) -> list[KeysValues]:
        config = self.model.config
        zeros = jnp.zeros((self.rows, config.heads, len(self.positions), config.head_size), self.model.dtype)
        return [(zeros, zeros)] * config.decoder_layers

    def step(
        self, tokens: jax.Array, slot: jax.Array | int, visible: jax.Array, caches: list[KeysValues]
    ) -> tuple[jax.Array, list[KeysValues]]:
        """Feeds tokens [B, beams] into the slots from `slot` on; `visible` is [B, beams, slots]."""
        model = self.model
        bias = model.decoder_bias(self.positions[slot][None], self.positions) + additive(visible)
        x = model.embed(tokens, self.items)
        return model.decode(x, bias, self._memory, self._memory_bias, Dropout(), caches, slot)

    def item_logits(self, hidden: jax.Array) -> jax.Array:
        """[B, beams, D] -> [B, beams, items]"""
        assert self.model.items is not None and self.items is not None
        return self.model.items.logits(
            hidden, self.items, self._batch, jnp.ones(hidden.shape[:2], jnp.int32), Dropout()
        )
