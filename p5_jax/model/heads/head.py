"""Item tokens: a vector for each item, and the head that scores them.

The head is a softmax over all items or, under `codes`, three small ones down a tree: the item's group,
its cluster in that group, and the item in that cluster. Each level's nodes have a vector and a bias.

Axes: B rows, M queries in a row, S input tokens, C candidates, D width.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from p5_jax.counts.clusters import BRANCHES
from p5_jax.model.config import T5Config
from p5_jax.model.dropout import Dropout
from p5_jax.model.heads.vectors import WORDS_PER_ITEM, SomeVectors, Table, add_words, inverse_length, unit
from p5_jax.model.kernels import cross_entropy, logits
from p5_jax.model.layers import MASKED, Features, embed_feature, normal, project

GROUPS, CLUSTERS, ITEMS = range(3)  # the tree's levels
AGES = 32
POOLED_LIST = 10  # a longer list adds no more to a query, or its random items would swamp it
# Adam moves every weight at about the same speed, so these set how fast each part of the head learns.
QUERY_GAIN, POOLING_GAIN, COPY_GAIN = 0.3, 2, 25


class Query(NamedTuple):
    vector: jax.Array  # [B, M, D], as long as the head's scale
    items: jax.Array  # [B, S], the prompts' items
    ages: jax.Array  # [B, S]
    own: jax.Array  # [B, M, S], whether a token is an item in this query's own prompt


class Tree(nnx.Module):
    """Groups and clusters. A cluster's group is its number // BRANCHES."""

    def __init__(self, config: T5Config, rngs: nnx.Rngs) -> None:
        sizes = (config.item_groups, config.item_groups * BRANCHES)
        self.vectors = nnx.List([normal(rngs, 0.02, vocab=size, embed=config.width) for size in sizes])
        self.biases = nnx.List([normal(rngs, 0, vocab=size) for size in sizes])
        self.copying = normal(rngs, 0, level=2, age=AGES)
        self.cluster = _numbers(config.num_items)
        self.members = _numbers(sizes[1], config.cluster_size)  # padded with -1
        self.own_row = _numbers(config.num_items)  # a large catalogue's items share their own vectors

    def node(self, level: int, items: jax.Array) -> jax.Array:
        return items if level == ITEMS else self.cluster[...][items] // (BRANCHES if level == GROUPS else 1)

    def children(self, level: int, parents: jax.Array) -> jax.Array:
        """The nodes at `level` under each parent, [..., C], with -1 where there is none."""
        if level == ITEMS:
            return self.members[...][parents]
        clusters = parents[..., None] * BRANCHES + jnp.arange(BRANCHES)
        return jnp.where(self.members[...][clusters, 0] >= 0, clusters, -1)


class Items(nnx.Module):
    def __init__(self, config: T5Config, rngs: nnx.Rngs) -> None:
        self.count, self.first_token, self.samples = config.num_items, config.vocab_size, config.item_samples
        rows = config.item_rows or config.num_items
        self.own = normal(rngs, 0.02, vocab=rows, embed=config.width)
        self.query = nnx.Param(jnp.eye(config.width), axes=("embed", None))
        self.bias = normal(rngs, 0, vocab=config.num_items)
        self.word_gain, self.bias_gain = config.item_word_gain, config.item_bias_gain
        self.scale = config.item_scale or 1.0
        self.shortcuts, self.dropout_rate = config.item_shortcuts, config.shortcut_dropout_rate
        if self.shortcuts:
            age = jnp.arange(AGES) - 2  # of a history's newest item: see prompts/examples.py
            self.pooling = nnx.Param(jnp.where(age >= 0, 0.7**age, 0) / POOLING_GAIN, axes=("age",))
            self.copying = normal(rngs, 0, age=AGES)
        self.leads = normal(rngs, 0, vocab=rows, embed=config.width) if config.item_leads else None
        self.has_text = config.item_words > 0
        if self.has_text:
            shape = (WORDS_PER_ITEM, config.num_items)
            self.words = normal(rngs, 0.05, vocab=config.item_words, embed=config.width)
            self.word_numbers = _numbers(*shape)
            self.word_weights = nnx.Variable(jnp.zeros(shape), axes=(None, None))
        self.tree = Tree(config, rngs) if config.item_groups else None

    def vectors(self, items: jax.Array | slice = slice(None)) -> jax.Array:
        """[items, D]: an item's own vector plus its words' and its codes', at unit length."""
        total = self.own_rows(self.own, items)
        if self.tree is not None:
            for level in (GROUPS, CLUSTERS):
                total += self.tree.vectors[level][...][self.tree.node(level, jnp.arange(self.count)[items])]
        if self.has_text:
            total = add_words(
                total,
                self.words[...],
                self.word_numbers[:, items],
                self.word_gain * self.word_weights[:, items],
            )
        return unit(total)

    def table(self) -> Table:
        """For decoding. A cluster's items lie together, since they are read together."""
        if self.tree is None:
            return self.vectors()
        order = jnp.argsort(self.tree.cluster[...])
        return SomeVectors.of(order, self.vectors(order), self.count)

    def ask(
        self, hidden: jax.Array, table: Table, batch: Features, segments: jax.Array, drop: Dropout
    ) -> Query:
        """From states [B, M, D], of the examples numbered `segments` [B, M] in their rows.

        Two shortcuts lead from the items in an example's prompt, each with a learnt weight for every
        age in a history and one for anywhere else, such as a list. Their vectors are added to the query:
        on small data the T5 alone settles on popularity before it learns to carry them. And their own
        logits get a bias, since a history's items are the likest to its query, yet seldom come next.
        An item's lead, added with its vector, lets A lead to B without B leading to A.
        """
        vector = project(hidden, self.query).astype(jnp.float32) * QUERY_GAIN * hidden.shape[-1] ** -0.5
        items = batch["inputs"] - self.first_token
        own = (segments[:, :, None] == batch["inputs_segments"][:, None, :]) & (items >= 0)[:, None, :]
        items, ages = jnp.maximum(items, 0), jnp.minimum(batch["inputs_recency"], AGES - 1)
        if self.shortcuts:
            shown = table[items] if self.leads is None else table[items] + self.own_rows(self.leads, items)
            listed = own & (ages == 1)[:, None]
            shares = jnp.where(listed, jnp.minimum(1, POOLED_LIST / listed.sum(-1, keepdims=True)), own)
            vector += (shares * self.pooling[...][ages][:, None] * POOLING_GAIN) @ drop(
                shown, self.dropout_rate
            )
        return Query((self.scale * unit(vector)).astype(hidden.dtype), items, ages, own)

    def root_logits(self, query: Query, table: Table) -> jax.Array:
        """[B, M, nodes], for all items or all groups."""
        if self.tree is None:
            assert not isinstance(table, SomeVectors)
            return self._shared(query, ITEMS, table, self.bias[...], query.items)
        tree = self.tree
        found = self._shared(
            query,
            GROUPS,
            unit(tree.vectors[GROUPS][...]),
            tree.biases[GROUPS][...],
            tree.node(GROUPS, query.items),
        )
        return jnp.where((tree.members[:, 0] >= 0).reshape(-1, BRANCHES).any(1), found, MASKED)

    def logits(self, query: Query, table: Table, level: int, nodes: jax.Array) -> jax.Array:
        """For each query's own candidates [B, M, C] at a level; MASKED for a -1."""
        if level == ITEMS or self.tree is None:
            found, biases, shown = _dots(query.vector, table[nodes]), self.bias[...], query.items
        else:
            vectors, biases = self.tree.vectors[level][...][nodes], self.tree.biases[level][...]
            found = _dots(query.vector, vectors) * inverse_length(vectors)
            shown = self.tree.node(level, query.items)
        found += self.bias_gain * biases[nodes]
        if self.shortcuts:
            found += _dots(self._copying(query, level), nodes[..., None] == shown[:, None, None])
        return jnp.where(nodes >= 0, found, MASKED)

    def likeliest(self, query: Query, table: Table) -> jax.Array:
        """[B, M]. In a tree, the likeliest child at each level."""
        node = self.root_logits(query, table).argmax(-1)
        if self.tree is not None:
            for level in (CLUSTERS, ITEMS):
                children = self.tree.children(level, node)
                best = self.logits(query, table, level, children).argmax(-1, keepdims=True)
                node = jnp.take_along_axis(children, best, -1)[..., 0]
        return node

    def sample(self, seed: jax.Array | None) -> jax.Array | None:
        """The items that a train step's softmax is estimated from, or None for all.

        The item table is in hashed order, so a run of it from a random place is a fair sample.
        """
        if seed is None or self.tree is not None or self.samples is None or self.samples >= self.count:
            return None
        return ((seed % self.count).astype(jnp.int32) + jnp.arange(self.samples)) % self.count

    def table_for(self, batch: Features, targets: jax.Array, sample: jax.Array | None) -> Table:
        """The vectors that `losses` and the batch's tokens need, so that a step's cost has a bound."""
        if self.tree is not None:
            rivals = self.tree.children(ITEMS, self.tree.node(CLUSTERS, targets))
        elif (rivals := sample) is None:  # type: ignore[assignment]
            return self.vectors()
        shown = batch["inputs"] - self.first_token
        needed = jnp.maximum(jnp.concatenate([x.ravel() for x in (shown, targets, rivals)]), 0)
        return (
            self.vectors()
            if len(needed) >= self.count
            else SomeVectors.of(needed, self.vectors(needed), self.count)
        )

    def losses(self, query: Query, table: Table, targets: jax.Array, sample: jax.Array | None) -> jax.Array:
        """Minus the log-probability of each of the targets [B, M]."""
        if sample is not None:
            own = self.logits(query, table, ITEMS, targets[..., None])[..., 0]
            places = (query.items - sample[0]) % self.count
            rivals = self._shared(query, ITEMS, table[sample], self.bias[...][sample], places)
            rivals = jnp.where(sample == targets[..., None], MASKED, rivals)
            return jax.nn.softplus(jax.nn.logsumexp(rivals, -1) + math.log(self.count / len(sample)) - own)
        if self.tree is None:
            return cross_entropy(self.root_logits(query, table), targets)
        path = [self.tree.node(level, targets) for level in (GROUPS, CLUSTERS, ITEMS)]
        total = cross_entropy(self.root_logits(query, table), path[GROUPS])
        for level in (CLUSTERS, ITEMS):
            children = self.tree.children(level, path[level - 1])
            place = (children == path[level][..., None]).argmax(-1)
            total += cross_entropy(self.logits(query, table, level, children), place)
        return total

    def own_rows(self, table: nnx.Param, items: jax.Array | slice) -> jax.Array:
        if self.tree is None:
            return table[...][items]
        return table[...].at[self.tree.own_row[...][items]].get(mode="fill", fill_value=0)

    def _shared(
        self, query: Query, level: int, vectors: jax.Array, biases: jax.Array, places: jax.Array
    ) -> jax.Array:
        """Logits for nodes that every query shares. `places` [B, S] finds the prompts' items among them."""
        found = logits(query.vector, vectors) + self.bias_gain * biases
        if not self.shortcuts:
            return found
        add = jax.vmap(lambda row, places, biases: row.at[:, places].add(biases, mode="drop"))
        return add(found, places, self._copying(query, level))

    def _copying(self, query: Query, level: int) -> jax.Array:
        if level == ITEMS or self.tree is None:
            biases = self.copying[...][query.ages]
        else:  # a listed item gives its nodes none, or those with the most candidates would win
            biases = embed_feature(self.tree.copying[level], query.ages)
        return query.own * biases[:, None] * COPY_GAIN


def _dots(query: jax.Array, vectors: jax.Array) -> jax.Array:
    return jnp.einsum("bmd,bmcd->bmc", query.astype(jnp.float32), vectors, precision="highest")


def _numbers(*shape: int) -> nnx.Variable:
    return nnx.Variable(jnp.zeros(shape, jnp.int32), axes=(None,) * len(shape))
