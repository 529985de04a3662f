"""Three small softmaxes: the item's group, its cluster in that group, and the item in that cluster."""

import jax.numpy as jnp
from flax import nnx
from jax import Array

from p5_jax.counts.clusters import BRANCHES
from p5_jax.model.config import ModelSpec
from p5_jax.model.heads.head import COPY_GAIN, Biases, ItemHead, Query, dots, fixed_table
from p5_jax.model.heads.vectors import ItemVectors, SomeVectors, inverse_length, unit
from p5_jax.model.history import BUCKETS
from p5_jax.model.kernels import by_bucket, cross_entropy
from p5_jax.model.layers import MASKED, normal

GROUPS, CLUSTERS, ITEMS = range(3)  # the levels


class TreeHead(ItemHead):
    """Groups and clusters have a vector and a bias too. A cluster's group is its number // BRANCHES."""

    def __init__(self, spec: ModelSpec, rngs: nnx.Rngs) -> None:
        super().__init__(spec, rngs)
        sizes = (spec.item_groups, spec.item_groups * BRANCHES)
        self.node_embeddings = nnx.List([normal(rngs, 0.02, vocab=n, embed=spec.item_size) for n in sizes])
        self.node_biases = nnx.List([normal(rngs, 0, vocab=size) for size in sizes])
        self.node_copying = normal(rngs, 0, level=2, age=BUCKETS)
        self.cluster = fixed_table(spec.num_items)
        self.members = fixed_table(sizes[CLUSTERS], spec.cluster_size)  # padded with -1
        self.id_row = fixed_table(spec.num_items)  # a large catalogue's items share rows of their embeddings

    def node(self, level: int, items: Array) -> Array:
        return items if level == ITEMS else self.cluster[...][items] // (BRANCHES if level == GROUPS else 1)

    def all_vectors(self) -> ItemVectors:
        """A cluster's items lie together, since they are read together."""
        order = jnp.argsort(self.cluster[...])
        return SomeVectors.of(order, self.vectors(order), self.count)

    def root_logits(self, query: Query, vectors: ItemVectors) -> Array:
        groups = unit(self.node_embeddings[GROUPS][...])
        is_used = (self.members[:, 0] >= 0).reshape(-1, BRANCHES).any(1)
        logits = self._shared_logits(query, groups, self._node_biases(query, GROUPS))
        return jnp.where(is_used, logits, MASKED)

    def child_logits(self, query: Query, vectors: ItemVectors, level: int, nodes: Array) -> Array:
        if level == ITEMS:
            return super().child_logits(query, vectors, level, nodes)
        embeddings = self.node_embeddings[level][...][nodes]
        cosines = dots(query.vector, embeddings) * inverse_length(embeddings)
        return self._biased(query, cosines, self._node_biases(query, level), nodes)

    def likeliest(self, query: Query, vectors: ItemVectors) -> Array:
        """By the likeliest child at each level."""
        node = super().likeliest(query, vectors)
        for level in (CLUSTERS, ITEMS):
            children = self._children(level, node)
            best = self.child_logits(query, vectors, level, children).argmax(-1, keepdims=True)
            node = jnp.take_along_axis(children, best, -1)[..., 0]
        return node

    def losses(self, query: Query, vectors: ItemVectors, targets: Array, seed: Array | None) -> Array:
        total = cross_entropy(self.root_logits(query, vectors), self.node(GROUPS, targets))
        for level in (CLUSTERS, ITEMS):
            children = self._children(level, self.node(level - 1, targets))
            place = (children == self.node(level, targets)[..., None]).argmax(-1)
            total += cross_entropy(self.child_logits(query, vectors, level, children), place)
        return total

    def rows_of(self, embedding: nnx.Param, items: Array | slice) -> Array:
        """A row past the end reads as zeros."""
        return embedding[...].at[self.id_row[...][items]].get(mode="fill", fill_value=0)

    def _id_vectors(self, items: Array | slice) -> Array:
        total = super()._id_vectors(items)
        for level in (GROUPS, CLUSTERS):
            total += self.node_embeddings[level][...][self.node(level, jnp.arange(self.count)[items])]
        return total

    def _negatives(self, targets: Array, seed: Array | None) -> Array:
        return self._children(ITEMS, self.node(CLUSTERS, targets))

    def _children(self, level: int, parents: Array) -> Array:
        """The nodes at `level` under each parent, on a new last axis, with -1 where there is none."""
        if level == ITEMS:
            return self.members[...][parents]
        clusters = parents[..., None] * BRANCHES + jnp.arange(BRANCHES)
        return jnp.where(self.members[...][clusters, 0] >= 0, clusters, -1)

    def _node_biases(self, query: Query, level: int) -> Biases:
        copying = None
        if self.spec.item_shortcuts:
            # A listed item gives its nodes no bias, or those with the most candidates would win.
            (gains,) = by_bucket(COPY_GAIN * self.node_copying[level][:, None], query.ages)
            copying = jnp.where(query.is_shown & (query.ages > 1), gains, 0)
        return Biases(self.node_biases[level][...], self.node(level, query.items), copying)
