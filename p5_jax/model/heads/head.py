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
from p5_jax.model.history import BUCKETS, View
from p5_jax.model.kernels import by_bucket, logits, matmul
from p5_jax.model.layers import MASKED, Features, embed_feature, normal, project

_POOLED_LIST = 10  # a longer list adds no more to a query, or its random items would swamp it
# Adam moves every weight at about the same speed, so these set how fast each part of the head learns.
POOLING_GAIN, COPY_GAIN, REPEAT_GAIN = 2, 25, 5
_MOST_GAIN = 30  # in logits, so that its exponential is finite
ALL = slice(None)


class Query(NamedTuple):
    """What items are scored by: a vector, and the items in its prompt."""

    vector: Float[Array, "B M D"]  # as long as the head's scale
    items: Int[Array, "B S"]
    ages: Int[Array, "B M S"]
    is_shown: Bool[Array, "B M S"]  # whether a token is an item that this query reads
    copying: Float[Array, "B M S"] | None  # what its item's logit gains by it, under the shortcuts


class Biases(NamedTuple):
    """What is added to the cosines of one level's nodes."""

    static: Float[Array, "... C"]
    shown: Int[Array, "B S"]  # the node of each item in the prompts
    copying: Float[Array, "B M S"] | None  # and what that node gains by it, under the shortcuts


class ItemHead(nnx.Module):
    """A logit is a bias plus a scaled cosine. A subclass says which softmaxes the logits go into."""

    def __init__(self, spec: ModelSpec, rngs: nnx.Rngs) -> None:
        self.spec, self.count = spec, spec.num_items
        sizes = {"vocab": spec.item_rows or spec.num_items, "embed": spec.item_size}
        self.id_embedding = normal(rngs, 0.02, **sizes)
        self.successor_embedding = normal(rngs, 0, **sizes) if spec.item_leads else None
        self.query = nnx.Param(jnp.eye(spec.width, spec.item_size), axes=("embed", None))
        self.bias = normal(rngs, 0, vocab=spec.num_items)
        if spec.item_shortcuts:
            age = jnp.arange(BUCKETS) - 2  # 0 for a history's newest item
            self.pooling = nnx.Param(jnp.where(age >= 0, 0.7**age, 0) / POOLING_GAIN, axes=("age",))
            self.copying = normal(rngs, 0, age=BUCKETS)
            if spec.has_events:  # how much more or less than a target each kind of event counts
                self.event_pooling, self.event_copying = (
                    normal(rngs, 0, event=EVENT_CODES) for _ in range(2)
                )
            if spec.has_times:  # and likewise each delay
                self.delay_weights = normal(rngs, 0, age=2 * BUCKETS, shortcut=2)
            if spec.item_repeats:
                self.repeat_gates = normal(rngs, 0, embed=spec.width, shortcut=2)
                self.repeat_bias = normal(rngs, 0, shortcut=1)
                self.recurrence = normal(rngs, 0, embed=spec.item_size)
        if spec.item_words:
            self.word_embedding = normal(rngs, 0.05, vocab=spec.item_words, embed=spec.item_size)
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
        view: View,
        drop: Dropout,
    ) -> Query:
        """From decoder states, and what they read of their prompts.

        Two shortcuts lead from the items in an example's prompt, each with a learnt weight for every
        age in a history and one for anywhere else, such as a list. Their vectors are added to the query:
        on small data the T5 alone settles on popularity before it learns to carry them. And their own
        logits get a bias, since a history's items are the likest to its query, yet seldom come next.
        An item's successor embedding, added with its vector, lets A lead to B without B leading to A.
        """
        query = (
            project(hidden, self.query).astype(jnp.float32)
            * self.spec.item_query_gain
            * hidden.shape[-1] ** -0.5
        )
        items = batch["inputs"] - self.spec.vocab_size
        is_shown, items, copying = view.is_visible & (items >= 0)[:, None], jnp.maximum(items, 0), None
        if self.spec.item_shortcuts:
            pooling, copying = self._token_weights(batch, view)
            shown = vectors[items]
            if self.spec.item_repeats:
                copying = self._repeats(hidden, items, shown, is_shown & (view.ages > 1), copying)
            if self.successor_embedding is not None:
                shown += self.rows_of(self.successor_embedding, items)
            listed = is_shown & (view.ages == 1)
            shares = jnp.where(listed, jnp.minimum(1, _POOLED_LIST / listed.sum(-1, keepdims=True)), is_shown)
            query += matmul(shares * pooling, drop(shown, self.spec.shortcut_dropout_rate))
            copying = jnp.where(is_shown, copying, 0)
        scaled = (self.spec.item_scale or 1.0) * unit(query)
        return Query(scaled.astype(hidden.dtype), items, view.ages, is_shown, copying)

    def _token_weights(
        self, batch: Features, view: View
    ) -> tuple[Float[Array, "B M S"], Float[Array, "B M S"]]:
        """Each token's weight in the query and its item's gain in logit, by age, time and kind of event."""
        by_age = jnp.stack([POOLING_GAIN * self.pooling[...], COPY_GAIN * self.copying[...]], 1)
        pooling, copying = by_bucket(by_age, view.ages)
        if view.delays is not None:
            more_pooling, more_copying = by_bucket(self.by_delay(), view.delays)
            pooling, copying = pooling * (1 + more_pooling), copying + more_copying
        if self.spec.has_events:
            events = batch["inputs_event"][:, None]
            pooling *= 1 + POOLING_GAIN * embed_feature(self.event_pooling[...], events)
            copying += COPY_GAIN * embed_feature(self.event_copying[...], events)
        return pooling, copying

    def by_delay(self) -> Float[Array, "buckets 2"]:
        """How much more a token counts in pooling and in copying; nothing where its time is unknown."""
        return (self.delay_weights[...] * jnp.array([POOLING_GAIN, REPEAT_GAIN])).at[1].set(0)

    def _repeats(
        self,
        hidden: Float[Array, "B M D"],
        items: Int[Array, "B S"],
        vectors: Float[Array, "B S D"],
        in_history: Bool[Array, "B M S"],
        copying: Float[Array, "B M S"],
    ) -> Float[Array, "B M S"]:
        """`copying`, but a history's item gains once, however often it is there, and its tokens share that.

        It gains the logarithm of its weighted count and a constant, both of which the decoder's state can
        raise or lower, and its own tendency to recur.
        """
        is_same = (items[:, :, None] == items[:, None]).astype(jnp.float32)
        weights = jnp.where(in_history, jnp.exp(jnp.clip(copying, -_MOST_GAIN, _MOST_GAIN)), 0)
        count, tokens = matmul(weights, is_same), in_history.astype(jnp.float32) @ is_same
        gates = project(hidden, self.repeat_gates).astype(jnp.float32) * hidden.shape[-1] ** -0.5
        gain = (1 + gates[..., :1]) * jnp.log(jnp.where(in_history, count, 1)) + REPEAT_GAIN * gates[..., 1:]
        gain += COPY_GAIN * self.repeat_bias[...] + REPEAT_GAIN * (vectors @ self.recurrence[...])[:, None]
        return jnp.where(in_history, gain / jnp.maximum(tokens, 1), copying)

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
        return Biases(self.bias[...], query.items, query.copying)

    def _biased(self, query: Query, cosines: Array, biases: Biases, nodes: Int[Array, "B M C"]) -> Array:
        total = cosines + self.spec.item_bias_gain * biases.static[nodes]
        if biases.copying is not None:
            total += dots(biases.copying, nodes[..., None] == biases.shown[:, None, None])
        return jnp.where(nodes >= 0, total, MASKED)

    def _shared_logits(
        self, query: Query, vectors: Float[Array, "C D"], biases: Biases
    ) -> Float[Array, "B M C"]:
        """For nodes that every query shares."""
        return self._with_biases(logits(query.vector, vectors), biases)

    def _with_biases(self, cosines: Float[Array, "B M C"], biases: Biases) -> Float[Array, "B M C"]:
        total = cosines + self.spec.item_bias_gain * biases.static
        if biases.copying is None:
            return total
        add = jax.vmap(lambda row, places, x: row.at[:, places].add(x, mode="drop"))
        return add(total, biases.shown, biases.copying)


def dots(query: Float[Array, "B M D"], vectors: Float[Array, "B M C D"]) -> Float[Array, "B M C"]:
    return jnp.einsum("bmd,bmcd->bmc", query.astype(jnp.float32), vectors, precision="highest")


def fixed_table(*shape: int, dtype: type = jnp.int32) -> nnx.Variable:
    """An array that is counted from the data, and not trained."""
    return nnx.Variable(jnp.zeros(shape, dtype), axes=(None,) * len(shape))
