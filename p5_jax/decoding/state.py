"""A batch of encoded prompts, and the decoder stepping over their answers.

All of a prompt's hypotheses sit side by side in its one decoder row. They share the encoder's keys and
values and one cache, and each sees only its ancestors' slots, so no cache is ever copied between beams.
"""

from functools import cached_property

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from p5_jax.device import tuning
from p5_jax.model.dropout import Dropout
from p5_jax.model.heads.head import ItemHead, Query
from p5_jax.model.heads.vectors import ItemVectors
from p5_jax.model.history import View, view_of
from p5_jax.model.layers import Features, KeysValues, Memory
from p5_jax.model.p5 import P5, Reading
from p5_jax.model.t5 import Step

_Read = tuple[list[Memory], Reading]


class DecoderState:
    """All that decoding sees of the model. Axes: B prompts, N beams, W a node's children, D width."""

    def __init__(self, model: P5, items: ItemVectors | None, batch: Features, memory: _Read) -> None:
        self.model, self._items, self._batch, self._memory = model, items, batch, memory
        self.rows = len(batch["inputs"])

    @staticmethod
    def encode(
        model: P5, items: ItemVectors | None, batch: Features, queries: int, parts: int = 1
    ) -> "DecoderState":
        """`queries` is about how many tokens the decoder will be fed for each prompt.

        The encoder takes the rows in `parts`, one after another.
        """

        def read(part: Features) -> _Read:
            encoded = model.encode(part, items, Dropout())
            return model.t5.memory(encoded, queries), model.reading(encoded, _view(model, part))

        if parts == 1:
            return DecoderState(model, items, batch, read(batch))
        memory = jax.lax.map(read, jax.tree.map(lambda x: x.reshape(parts, -1, x.shape[1]), batch))
        return DecoderState(model, items, batch, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), memory))

    def take(self, rows: Array) -> "DecoderState":
        batch, memory = jax.tree.map(lambda x: x[rows], (self._batch, self._memory))
        return DecoderState(self.model, self._items, batch, memory)

    def empty_caches(self, slots: int) -> list[KeysValues]:
        return self.model.t5.empty_caches(self.rows, slots)

    def step(self, tokens: Int[Array, "B N"], step: Step) -> tuple[Float[Array, "B N D"], list[KeysValues]]:
        memory, (bias, start) = self._memory
        return self.model.t5.decode_step(self.model.embed(tokens, self._items) + start, step, memory, bias)

    def likeliest_item(self, hidden: Float[Array, "B N D"]) -> Int[Array, "B N"]:
        head, vectors = self._head
        return head.likeliest(self._ask(hidden), vectors)

    @cached_property
    def root_scores(self) -> Float[Array, "B 1 W"]:
        """For an answer that is an item, the log-probabilities of the item head's first softmax."""
        head, vectors = self._head
        with jax.named_scope("item_head"):
            return jax.nn.log_softmax(head.root_logits(self._query, vectors))

    @jax.named_scope("item_head")
    def child_logits(self, level: int, nodes: Int[Array, "B N W"]) -> Float[Array, "B N W"]:
        """For an answer that is an item, the logits of nodes of the item head."""
        if level == 0:
            return jnp.take_along_axis(self.root_scores, nodes, -1)
        head, vectors = self._head

        def one_row(row: tuple[Query, Array]) -> Array:
            query, nodes = row
            batch_of_one = jax.tree.map(lambda x: x[None], query)
            return head.child_logits(batch_of_one, vectors, level, nodes.reshape(1, 1, -1))

        together = None if tuning().scores_codes_by_row else self.rows
        return jax.lax.map(one_row, (self._query, nodes), batch_size=together).reshape(nodes.shape)

    @property
    def _head(self) -> tuple[ItemHead, ItemVectors]:
        assert self.model.item_head is not None and self._items is not None
        return self.model.item_head, self._items

    @cached_property
    def _query(self) -> Query:
        first = Step(self.empty_caches(1), 0, jnp.arange(1), jnp.ones((1, 1, 1), bool))
        return self._ask(self.step(jnp.zeros((self.rows, 1), jnp.int32), first)[0])

    def _ask(self, hidden: Array) -> Query:
        head, vectors = self._head
        return head.ask(hidden, vectors, self._batch, _view(self.model, self._batch), Dropout())


def _view(model: P5, batch: Features) -> View:
    """Each row holds one prompt, and all of its beams read the whole of it."""
    return view_of(model.spec, batch, jnp.ones((len(batch["inputs"]), 1), jnp.int32))
