"""Greedy text, on the device."""

import functools

import jax
import jax.numpy as jnp

from p5_jax.decoding.session import Session
from p5_jax.model.layers import Features, KeysValues
from p5_jax.model.t5 import T5
from p5_jax.prompts.tokenizer import EOS, PAD

_Loop = tuple[jax.Array, jax.Array, jax.Array, list[KeysValues]]


@functools.partial(jax.jit, static_argnames="length")
def greedy(model: T5, items: jax.Array | None, batch: Features, length: int) -> jax.Array:
    """Tokens [B, length], padded after each end mark. It stops once every row has ended."""
    session = Session(model, items, batch)

    def write(loop: _Loop) -> _Loop:
        step, tokens, done, caches = loop
        visible = (jnp.arange(length) <= step)[None, None]
        hidden, caches = session.step(tokens[:, step, None], jnp.arange(length), step, visible, caches)
        token = model.text_logits(hidden[:, 0]).argmax(-1)
        if items is not None:
            wanted = token == model.item_marker
            item = jax.lax.cond(wanted.any(), lambda: session.likeliest_item(hidden)[:, 0], lambda: token)
            token = jnp.where(wanted, model.config.vocab_size + item, token)
        return (
            step + 1,
            tokens.at[:, step + 1].set(jnp.where(done, PAD, token)),
            done | (token == EOS),
            caches,
        )

    start = jnp.zeros((session.rows, length + 1), jnp.int32)
    first = (jnp.int32(0), start, batch["inputs_segments"][:, 0] == 0, session.empty_caches(length))
    return jax.lax.while_loop(lambda loop: (loop[0] < length) & ~loop[2].all(), write, first)[1][:, 1:]
