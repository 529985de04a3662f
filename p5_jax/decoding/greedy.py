"""Greedy text, on the device.

Once half of a batch's rows have ended, the rest go on in a batch of half the size. Every step reads the
whole cache, so a large batch begins with half of it.
"""

import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from p5_jax.decoding.state import DecoderState
from p5_jax.model.heads.vectors import ItemVectors
from p5_jax.model.kernels import top_k
from p5_jax.model.layers import Features, KeysValues
from p5_jax.model.p5 import P5
from p5_jax.model.precision import in_own_precision
from p5_jax.model.t5 import Step
from p5_jax.prompts.tokenizer import EOS, PAD

_LEAST_ROWS = 16  # below this, a step's time is that of reading the weights
_MOST_HALVINGS = 3  # each compiles the decoder once more
_LONG = 32  # a shorter cache costs too little to be worth growing
_BLOCK = 256  # logits, at most


class _Rows(NamedTuple):
    tokens: Int[Array, "B 1+length"]
    done: Bool[Array, "B"]
    caches: list[KeysValues]


@functools.partial(jax.jit, static_argnames=("length", "parts"))
@in_own_precision
def greedy(
    model: P5, items: ItemVectors | None, batch: Features, length: int, parts: int = 1
) -> Int[Array, "B length"]:
    """Tokens, padded after each end mark. It stops once every row has ended."""
    state = DecoderState.encode(model, items, batch, length, parts)
    answers, places = jnp.zeros((state.rows, length + 1), jnp.int32), jnp.arange(state.rows)
    halves = [state.rows >> n for n in range(1, _MOST_HALVINGS + 1) if state.rows >> n >= _LEAST_ROWS]
    slots = length // 2 if halves and length >= _LONG else length
    step = jnp.int32(0)
    rows = _Rows(answers, batch["inputs_segments"][:, 0] == 0, state.empty_caches(slots))
    if slots < length:
        step, rows = _write_until(state, step, rows, halves[0])
        more = ((0, 0), (0, 0), (0, length - slots), (0, 0))
        rows = rows._replace(caches=jax.tree.map(lambda x: jnp.pad(x, more), rows.caches))
    for left in [*halves, 0]:
        step, rows = _write_until(state, step, rows, left)
        answers = answers.at[places].set(rows.tokens)
        if left:
            going = jnp.argsort(rows.done)[:left]
            state, places = state.take(going), places[going]
            rows = jax.tree.map(operator.itemgetter(going), rows)
    return answers[:, 1:]


def _write_until(state: DecoderState, step: Array, rows: _Rows, left: int) -> tuple[Array, _Rows]:
    """Writes on until no more than `left` rows are unfinished, or the cache is full."""
    model, places = state.model, jnp.arange(rows.caches[0][0].shape[2])

    def write(loop: tuple[Array, _Rows]) -> tuple[Array, _Rows]:
        step, (tokens, done, caches) = loop
        visible = (places <= step)[None, None]
        hidden, caches = state.step(tokens[:, step, None], Step(caches, step, places, visible))
        token = _argmax(model.t5.logits(hidden[:, 0]))
        if model.item_head is not None:
            wanted = token == model.item_marker
            item = jax.lax.cond(wanted.any(), lambda: state.likeliest_item(hidden)[:, 0], lambda: token)
            token = jnp.where(wanted, model.spec.vocab_size + item, token)
        tokens = tokens.at[:, step + 1].set(jnp.where(done, PAD, token))
        return step + 1, _Rows(tokens, done | (token == EOS), caches)

    return jax.lax.while_loop(
        lambda loop: (loop[0] < len(places)) & ((~loop[1].done).sum() > left), write, (step, rows)
    )


def _argmax(logits: Float[Array, "B V"]) -> Int[Array, "B"]:
    width = max(width for width in range(1, _BLOCK + 1) if logits.shape[1] % width == 0)
    return top_k(logits, 1, width)[1][:, 0]
