"""What every item head has: a vector and a bias for each item, and the query that they are scored by.

Axes: B rows, M queries in a row, S input tokens, C candidates, I items, D width.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Bool, Float, Int

from p5_jax.counts.events import EVENT_CODES
from p5_jax.model.config import ModelSpec
from p5_jax.model.dropout import Dropout
from p5_jax.model.heads.vectors import WORDS_PER_ITEM, ItemVectors, SomeVectors, add_words, unit
from p5_jax.model.kernels import logits
from p5_jax.model.layers import MASKED, Features, embed_feature, normal, project

RECENCIES = 32  # that the shortcuts tell apart
_POOLED_LIST = 10  # a longer list adds no more to a query, or its random items would swamp it
# Adam moves every weight at about the same speed, so these set how fast each part of the head learns.
QUERY_GAIN, POOLING_GAIN, COPY_GAIN = 0.3, 2, 25
ALL = slice(None)


class Query(NamedTuple):
    """What items are scored by: a vector, and the items in its prompt."""

    vector: Float[Array, "B M D"]  # as long as the head's scale
    items: Int[Array, "B S"]
    recency: Int[Array, "B S"]
    events: Int[Array, "B S"]
    is_shown: Bool[Array, "B M S"]  # whether a token is an item in this query's own prompt


class Biases(NamedTuple):
    """What is added to the cosines of one level's nodes."""

    static: Float[Array, "C"]
    shown: Int[Array, "B S"]  # the node of each item in the prompts
    copying: Float[Array, "B S"] | None  # and what that node gains by it, under the shortcuts

    def for_shown(self, query: Query) -> Float[Array, "B M S"]:
        assert self.copying is not None
        return query.is_shown * self.copying[:, None] * COPY_GAIN


class ItemHead(nnx.Module):
    """A logit is a bias plus a scaled cosine. A subclass says which softmaxes the logits go into."""

    def __init__(self, spec: ModelSpec, rngs: nnx.Rngs) -> None:
        self.spec, self.count = spec, spec.num_items
        sizes = {"vocab": spec.item_rows or spec.num_items, "embed": spec.width}
        self.id_embedding = normal(rngs, 0.02, **sizes)
        self.successor_embedding = normal(rngs, 0, **sizes) if spec.item_leads else None
        self.query = nnx.Param(jnp.eye(spec.width), axes=("embed", None))
        self.bias = normal(rngs, 0, vocab=spec.num_items)
        if spec.item_shortcuts:
            age = jnp.arange(RECENCIES) - 2  # 0 for a history's newest item
            self.pooling = nnx.Param(jnp.where(age >= 0, 0.7**age, 0) / POOLING_GAIN, axes=("age",))
            self.copying = normal(rngs, 0, age=RECENCIES)
            if spec.has_events:  # how much more or less than a target each kind of event counts
                self.event_pooling, self.event_copying = (
                    normal(rngs, 0, event=EVENT_CODES) for _ in range(2)
                )
        if spec.item_words:
            self.word_embedding = normal(rngs, 0.05, vocab=spec.item_words, embed=spec.width)
            self.word_numbers = fixed_table(WORDS_PER_ITEM, spec.num_items)
            self.word_weights = fixed_table(WORDS_PER_ITEM, spec.num_items, dtype=jnp.float32)

    @jax.named_scope("item_vectors")
    def vectors(self, items: Int[Array, "I"] | slice = ALL) -> Float[Array, "I D"]:
        """An item's ID embedding plus its words' embeddings, at unit length."""
        total = self._id_vectors(items)
        if self.spec.item_words:
            weights = self.spec.item_word_gain * self.word_weights[:, items]
            total = add_words(total, self.word_embedding[...], self.word_numbers[:, items], weights)
        return unit(total)

    def all_vectors(self) -> ItemVectors:
        return self.vectors()

    def vectors_for(self, batch: Features, targets: Int[Array, "B M"], seed: Array | None) -> ItemVectors:
        """The vectors that `losses` and the batch's tokens need, so that a step's cost has a bound."""
        if (negatives := self._negatives(targets, seed)) is not None:
            shown = batch["inputs"] - self.spec.vocab_size
            needed = jnp.maximum(jnp.concatenate([x.ravel() for x in (shown, targets, negatives)]), 0)
            if len(needed) < self.count:
                return SomeVectors.of(needed, self.vectors(needed), self.count)
        return self.vectors()

    def ask(
        self,
        hidden: Float[Array, "B M D"],
        vectors: ItemVectors,
        batch: Features,
        segments: Int[Array, "B M"],
        drop: Dropout,
    ) -> Query:
        """From decoder states, of the examples numbered `segments` in their rows.

        Two shortcuts lead from the items in an example's prompt, each with a learnt weight for every
        age in a history and one for anywhere else, such as a list. Their vectors are added to the query:
        on small data the T5 alone settles on popularity before it learns to carry them. And their own
        logits get a bias, since a history's items are the likest to its query, yet seldom come next.
        An item's successor embedding, added with its vector, lets A lead to B without B leading to A.
        """
        query = project(hidden, self.query).astype(jnp.float32) * QUERY_GAIN * hidden.shape[-1] ** -0.5
        items = batch["inputs"] - self.spec.vocab_size
        is_shown = (segments[:, :, None] == batch["inputs_segments"][:, None, :]) & (items >= 0)[:, None, :]
        items, recency = jnp.maximum(items, 0), jnp.minimum(batch["inputs_recency"], RECENCIES - 1)
        events = batch["inputs_event"] if self.spec.has_events else jnp.ones_like(items)
        if self.spec.item_shortcuts:
            shown = vectors[items]
            if self.successor_embedding is not None:
                shown += self.rows_of(self.successor_embedding, items)
            listed = is_shown & (recency == 1)[:, None]
            shares = jnp.where(listed, jnp.minimum(1, _POOLED_LIST / listed.sum(-1, keepdims=True)), is_shown)
            weights = shares * self.pooling[...][recency][:, None] * POOLING_GAIN
            if self.spec.has_events:
                weights *= 1 + POOLING_GAIN * embed_feature(self.event_pooling[...], events)[:, None]
            query += weights @ drop(shown, self.spec.shortcut_dropout_rate)
        scaled = (self.spec.item_scale or 1.0) * unit(query)
        return Query(scaled.astype(hidden.dtype), items, recency, events, is_shown)

    def root_logits(self, query: Query, vectors: ItemVectors) -> Float[Array, "B M C"]:
        """For every node of the first softmax."""
        raise NotImplementedError

    def child_logits(
        self, query: Query, vectors: ItemVectors, level: int, nodes: Int[Array, "B M C"]
    ) -> Array:
        """For each query's own nodes at a level of the items' paths; MASKED for a -1."""
        return self._biased(query, dots(query.vector, vectors[nodes]), self._item_biases(query), nodes)

    def likeliest(self, query: Query, vectors: ItemVectors) -> Int[Array, "B M"]:
        return self.root_logits(query, vectors).argmax(-1)

    def losses(
        self, query: Query, vectors: ItemVectors, targets: Int[Array, "B M"], seed: Array | None
    ) -> Array:
        """Minus the log-probability of each target. With a seed, it may be an estimate."""
        raise NotImplementedError

    def rows_of(self, embedding: nnx.Param, items: Array | slice) -> Array:
        return embedding[...][items]

    def _id_vectors(self, items: Array | slice) -> Array:
        return self.rows_of(self.id_embedding, items)

    def _negatives(self, targets: Int[Array, "B M"], seed: Array | None) -> Array | None:
        """The items that the targets compete with in `losses`, or None for all."""
        raise NotImplementedError

    def _item_biases(self, query: Query) -> Biases:
        copying = self.copying[...][query.recency] if self.spec.item_shortcuts else None
        if copying is not None and self.spec.has_events:
            copying += embed_feature(self.event_copying[...], query.events)
        return Biases(self.bias[...], query.items, copying)

    def _biased(self, query: Query, cosines: Array, biases: Biases, nodes: Int[Array, "B M C"]) -> Array:
        total = cosines + self.spec.item_bias_gain * biases.static[nodes]
        if biases.copying is not None:
            total += dots(biases.for_shown(query), nodes[..., None] == biases.shown[:, None, None])
        return jnp.where(nodes >= 0, total, MASKED)

    def _shared_logits(
        self, query: Query, vectors: Float[Array, "C D"], biases: Biases
    ) -> Float[Array, "B M C"]:
        """For nodes that every query shares."""
        total = logits(query.vector, vectors) + self.spec.item_bias_gain * biases.static
        if biases.copying is None:
            return total
        add = jax.vmap(lambda row, places, x: row.at[:, places].add(x, mode="drop"))
        return add(total, biases.shown, biases.for_shown(query))


def dots(query: Float[Array, "B M D"], vectors: Float[Array, "B M C D"]) -> Float[Array, "B M C"]:
    return jnp.einsum("bmd,bmcd->bmc", query.astype(jnp.float32), vectors, precision="highest")


def fixed_table(*shape: int, dtype: type = jnp.int32) -> nnx.Variable:
    """An array that is counted from the data, and not trained."""
    return nnx.Variable(jnp.zeros(shape, dtype), axes=(None,) * len(shape))
