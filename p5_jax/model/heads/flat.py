"""One softmax over all items. The axes are head.py's, and G groups of rows."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from p5_jax.model.heads.head import ItemHead, Query
from p5_jax.model.heads.vectors import ItemVectors, SomeVectors
from p5_jax.model.kernels import cross_entropy, grouped_logits
from p5_jax.model.layers import MASKED

_TARGETS_PER_NEGATIVE = 0.5  # at most, in a group of rows


class FlatHead(ItemHead):
    """Decoding scores every item. Training may estimate the softmax from a sample of them."""

    def root_logits(self, query: Query, vectors: ItemVectors) -> Array:
        assert not isinstance(vectors, SomeVectors)
        return self._shared_logits(query, vectors, self._item_biases(query))

    def losses(self, query: Query, vectors: ItemVectors, targets: Array, seed: Array | None) -> Array:
        if (samples := self._negatives(targets, seed)) is None:
            return cross_entropy(self.root_logits(query, vectors), targets)
        own = samples.repeat(len(targets) // len(samples), 0)  # each row's
        places = (query.items - own[:, :1]) % self.count
        biases = self._item_biases(query)._replace(static=self.bias[...][own][:, None], shown=places)
        negatives = self._with_biases(grouped_logits(query.vector, vectors[samples]), biases)
        negatives = jnp.where(own[:, None] == targets[..., None], MASKED, negatives)
        estimate = jax.nn.logsumexp(negatives, -1) + math.log(self.count / samples.shape[1])
        return jax.nn.softplus(estimate - self.child_logits(query, vectors, 0, targets[..., None])[..., 0])

    def _negatives(self, targets: Array, seed: Array | None) -> Int[Array, "G C"] | None:
        """A sample for each group of rows. The item table is in hashed order, so any run of it is a fair one.

        If many targets shared one sample, an item would be pushed down hard in some steps and not at all in
        the others, and that noise would drown its gradient.
        """
        size, rows = self.spec.sampled_items, len(targets)
        if seed is None or size == self.count:
            return None
        least = min(targets.size / (_TARGETS_PER_NEGATIVE * size), rows)
        groups = next(count for count in range(1, rows + 1) if count >= least and rows % count == 0)
        start = (seed % self.count).astype(jnp.int32)
        return (start + jnp.arange(groups * size).reshape(groups, size)) % self.count
