"""Item tokens: a vector for each item, and the head that scores them."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from flax import nnx

from p5_jax.model.config import T5Config
from p5_jax.model.layers import normal, project

WORDS_PER_ITEM = 20


class Items(nnx.Module):
    """An item's vector is its own plus the weighted sum of its words' vectors, at unit length."""

    def __init__(self, config: T5Config, rngs: nnx.Rngs) -> None:
        self.own = normal(rngs, 0.02, vocab=config.num_items, embed=config.width)
        self.query = nnx.Param(jnp.eye(config.width), axes=("embed", None))
        self.temperature = config.item_temperature
        self.has_text = config.item_words > 0
        if self.has_text:
            shape = (WORDS_PER_ITEM, config.num_items)
            self.words = normal(rngs, 0.05, vocab=config.item_words, embed=config.width)
            self.word_numbers = nnx.Variable(jnp.zeros(shape, jnp.int32), axes=(None, None))
            self.word_weights = nnx.Variable(jnp.zeros(shape), axes=(None, None))

    def vectors(self) -> jax.Array:
        """[items, D]. Computed once for a train step, and once for all decoding."""
        total = self.own[...]
        if self.has_text:
            # A word at a time: one gather of [words, items, D] is several times slower, and as much larger.
            words = self.words[...]
            total, _ = jax.lax.scan(
                lambda total, word: (total + words[word[0]] * word[1][:, None], None),
                total,
                (self.word_numbers[...], self.word_weights[...]),
            )
        return _unit(total)

    def queries(self, hidden: jax.Array) -> jax.Array:
        """What `vectors` are multiplied by to give logits."""
        return (self.temperature * _unit(project(hidden, self.query).astype(jnp.float32))).astype(
            hidden.dtype
        )


def heaviest_words(tfidf: sp.csr_array) -> dict[str, np.ndarray]:
    """`word_numbers` and `word_weights` for Items, from a matrix [items, words]."""
    entries = tfidf.tocoo()
    order = np.lexsort((-entries.data, entries.row))
    item, rank = entries.row[order], np.arange(entries.nnz) - tfidf.indptr[entries.row[order]]
    kept = rank < WORDS_PER_ITEM
    tables = {}
    for name, values in (("word_numbers", entries.col.astype(np.int32)), ("word_weights", entries.data)):
        tables[name] = np.zeros((WORDS_PER_ITEM, tfidf.shape[0]), values.dtype)
        tables[name][rank[kept], item[kept]] = values[order][kept]
    return tables


def _unit(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.sum(x**2, -1, keepdims=True) + 1e-12)
