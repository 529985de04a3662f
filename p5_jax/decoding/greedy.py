"""Greedy text, on the device.

Once half of a batch's rows have ended, the rest go on in a batch of half the size. Every step reads the
whole cache, so a large batch begins with half of it.
"""

import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp

from p5_jax.decoding.state import DecoderState
from p5_jax.model.heads.vectors import Table
from p5_jax.model.layers import Features, KeysValues
from p5_jax.model.t5 import T5
from p5_jax.prompts.tokenizer import EOS, PAD

_LEAST_ROWS = 16  # below this, a step's time is that of reading the weights
_MOST_HALVINGS = 3  # each compiles the decoder once more
_LONG = 32  # a shorter cache costs too little to be worth growing
_BLOCK = 256  # logits, at most


class _Rows(NamedTuple):
    tokens: jax.Array  # [B, 1 + length]
    done: jax.Array
    caches: list[KeysValues]


@functools.partial(jax.jit, static_argnames=("length", "parts"))
def greedy(model: T5, items: Table | None, batch: Features, length: int, parts: int = 1) -> jax.Array:
    """Tokens [B, length], padded after each end mark. It stops once every row has ended."""
    session = DecoderState.encode(model, items, batch, length, parts)
    answers, places = jnp.zeros((session.rows, length + 1), jnp.int32), jnp.arange(session.rows)
    halves = [session.rows >> n for n in range(1, _MOST_HALVINGS + 1) if session.rows >> n >= _LEAST_ROWS]
    slots = length // 2 if halves and length >= _LONG else length
    step, rows = (
        jnp.int32(0),
        _Rows(answers, batch["inputs_segments"][:, 0] == 0, session.empty_caches(slots)),
    )
    if slots < length:
        step, rows = _write_until(session, step, rows, halves[0])
        more = ((0, 0), (0, 0), (0, length - slots), (0, 0))
        rows = rows._replace(caches=jax.tree.map(lambda x: jnp.pad(x, more), rows.caches))
    for left in [*halves, 0]:
        step, rows = _write_until(session, step, rows, left)
        answers = answers.at[places].set(rows.tokens)
        if left:
            going = jnp.argsort(rows.done)[:left]
            session, places = session.take(going), places[going]
            rows = jax.tree.map(operator.itemgetter(going), rows)
    return answers[:, 1:]


def _write_until(session: DecoderState, step: jax.Array, rows: _Rows, left: int) -> tuple[jax.Array, _Rows]:
    """Writes on until no more than `left` rows are unfinished, or the cache is full."""
    model, places = session.model, jnp.arange(rows.caches[0][0].shape[2])

    def write(loop: tuple[jax.Array, _Rows]) -> tuple[jax.Array, _Rows]:
        step, (tokens, done, caches) = loop
        hidden, caches = session.step(
            tokens[:, step, None], places, step, (places <= step)[None, None], caches
        )
        token = _argmax(model.text_logits(hidden[:, 0]))
        if session.items is not None:
            wanted = token == model.item_marker
            item = jax.lax.cond(wanted.any(), lambda: session.likeliest_item(hidden)[:, 0], lambda: token)
            token = jnp.where(wanted, model.config.vocab_size + item, token)
        return step + 1, _Rows(
            tokens.at[:, step + 1].set(jnp.where(done, PAD, token)), done | (token == EOS), caches
        )

    return jax.lax.while_loop(
        lambda loop: (loop[0] < len(places)) & ((~loop[1].done).sum() > left), write, (step, rows)
    )


def _argmax(logits: jax.Array) -> jax.Array:
    """Of each row. A CPU finds a maximum far faster than its place, so only the best block is searched."""
    rows, size = logits.shape
    width = max(width for width in range(1, _BLOCK + 1) if size % width == 0)
    blocks = logits.reshape(rows, -1, width)
    best = blocks.max(2).argmax(1)
    return best * width + blocks[jnp.arange(rows), best].argmax(1)
