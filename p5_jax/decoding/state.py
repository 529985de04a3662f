"""A batch of encoded prompts, and the decoder stepping over their answers.

All of a prompt's hypotheses sit side by side in its one decoder row. They share the encoder's keys and
values and one cache, and each sees only its ancestors' slots, so no cache is ever copied between beams.
"""

from functools import cached_property

import jax
import jax.numpy as jnp

from p5_jax.model.dropout import Dropout
from p5_jax.model.heads.head import Items, Query
from p5_jax.model.heads.vectors import Table
from p5_jax.model.layers import Features, KeysValues, Memory, additive
from p5_jax.model.t5 import T5


class DecoderState:
    def __init__(self, model: T5, items: Table | None, batch: Features, memory: list[Memory]) -> None:
        self.model, self.items, self._batch, self.memory = model, items, batch, memory
        self.rows = len(batch["inputs"])
        self._memory_bias = additive(batch["inputs_segments"][:, None, :] > 0)

    @staticmethod
    def encode(
        model: T5, items: Table | None, batch: Features, queries: int, parts: int = 1
    ) -> "DecoderState":
        """`queries` is about how many tokens the decoder will be fed for each prompt.

        The encoder takes the rows in `parts`, one after another.
        """

        def read(part: Features) -> list[Memory]:
            return model.memory(model.encode(part, items, Dropout()), queries)

        if parts == 1:
            return DecoderState(model, items, batch, read(batch))
        found = jax.lax.map(read, jax.tree.map(lambda x: x.reshape(parts, -1, x.shape[1]), batch))
        return DecoderState(model, items, batch, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), found))

    def take(self, rows: jax.Array) -> "DecoderState":
        return DecoderState(
            self.model, self.items, *jax.tree.map(lambda x: x[rows], (self._batch, self.memory))
        )

    def empty_caches(self, slots: int) -> list[KeysValues]:
        config = self.model.config
        zeros = jnp.zeros((self.rows, config.heads, slots, config.head_size), self.model.dtype)
        return [(zeros, zeros)] * config.decoder_layers

    def step(
        self,
        tokens: jax.Array,
        positions: jax.Array,
        slot: jax.Array | int,
        visible: jax.Array,
        caches: list[KeysValues],
    ) -> tuple[jax.Array, list[KeysValues]]:
        """Feeds tokens [B, beams] into the slots from `slot` on; `visible` is [B, beams, slots].

        `positions` gives, for each slot of the cache, the place in an answer that it will hold.
        """
        model = self.model
        bias = model.decoder_bias(positions[slot][None], positions) + additive(visible)
        return model.decode(
            model.embed(tokens, self.items), bias, self.memory, self._memory_bias, Dropout(), caches, slot
        )

    def likeliest_item(self, hidden: jax.Array) -> jax.Array:
        head, table = self._head
        return head.likeliest(self._ask(hidden), table)

    @cached_property
    def item_scores(self) -> jax.Array:
        """Under `tokens`, log-probabilities [B, 1, items] for an answer that is an item."""
        head, table = self._head
        return jax.nn.log_softmax(head.root_logits(self._query, table))

    def code_logits(self, level: int, nodes: jax.Array) -> jax.Array:
        """Under `codes`, the logits of nodes [B, N, W], for an answer that is an item."""
        head, table = self._head
        if level == 0:
            return jnp.take_along_axis(head.root_logits(self._query, table), nodes, -1)

        def one_row(row: tuple[Query, jax.Array]) -> jax.Array:
            query, nodes = row
            return head.logits(Query(*(x[None] for x in query)), table, level, nodes.reshape(1, 1, -1))

        # On a CPU one row's vectors stay in the cache, and a batch's would not.
        together = None if jax.default_backend() == "cpu" else self.rows
        return jax.lax.map(one_row, (self._query, nodes), batch_size=together).reshape(nodes.shape)

    @property
    def _head(self) -> tuple[Items, Table]:
        assert self.model.items is not None and self.items is not None
        return self.model.items, self.items

    @cached_property
    def _query(self) -> Query:
        start, visible = jnp.zeros((self.rows, 1), jnp.int32), jnp.ones((1, 1, 1), bool)
        return self._ask(self.step(start, jnp.arange(1), 0, visible, self.empty_caches(1))[0])

    def _ask(self, hidden: jax.Array) -> Query:
        head, table = self._head
        return head.ask(hidden, table, self._batch, jnp.ones(hidden.shape[:2], jnp.int32), Dropout())
