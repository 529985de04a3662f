"""One softmax over all items. The axes are head.py's."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from p5_jax.model.heads.head import ItemHead, Query
from p5_jax.model.heads.vectors import ItemVectors, SomeVectors
from p5_jax.model.kernels import cross_entropy
from p5_jax.model.layers import MASKED


class FlatHead(ItemHead):
    """Decoding scores every item. Training may estimate the softmax from a sample of them."""

    def root_logits(self, query: Query, vectors: ItemVectors) -> Array:
        assert not isinstance(vectors, SomeVectors)
        return self._shared_logits(query, vectors, self._item_biases(query))

    def losses(self, query: Query, vectors: ItemVectors, targets: Array, seed: Array | None) -> Array:
        if (sample := self._negatives(targets, seed)) is None:
            return cross_entropy(self.root_logits(query, vectors), targets)
        positive = self.child_logits(query, vectors, 0, targets[..., None])[..., 0]
        places = (query.items - sample[0]) % self.count
        biases = self._item_biases(query)._replace(static=self.bias[...][sample], shown=places)
        negatives = self._shared_logits(query, vectors[sample], biases)
        negatives = jnp.where(sample == targets[..., None], MASKED, negatives)
        estimate = jax.nn.logsumexp(negatives, -1) + math.log(self.count / len(sample))
        return jax.nn.softplus(estimate - positive)

    def _negatives(self, targets: Array, seed: Array | None) -> Array | None:
        """The item table is in hashed order, so a run of it from a random place is a fair sample."""
        samples = self.spec.sampled_items
        if seed is None or samples == self.count:
            return None
        return ((seed % self.count).astype(jnp.int32) + jnp.arange(samples)) % self.count
