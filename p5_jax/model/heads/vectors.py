"""A vector for each item, which serves as its token's embedding and as its row of the item head."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

WORDS_PER_ITEM = 20


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SomeVectors:
    """Stands in for the table of all items' vectors, with only the rows that are needed, in any order."""

    vectors: jax.Array
    places: jax.Array  # each item's row

    @staticmethod
    def of(items: jax.Array, vectors: jax.Array, catalogue: int) -> "SomeVectors":
        return SomeVectors(vectors, jnp.zeros(catalogue, jnp.int32).at[items].set(jnp.arange(len(items))))

    def __getitem__(self, items: jax.Array) -> jax.Array:
        return self.vectors[self.places[items]]


ItemVectors = jax.Array | SomeVectors


def add_words(total: jax.Array, words: jax.Array, numbers: jax.Array, weights: jax.Array) -> jax.Array:
    """Adds to each row [N, D] its words' vectors, from numbers and weights [WORDS_PER_ITEM, N]."""
    # A word at a time: one gather of [words, N, D] is several times slower, and as much larger.
    return jax.lax.scan(
        lambda x, word: (x + words[word[0]] * word[1][:, None], None), total, (numbers, weights)
    )[0]


def heaviest_words(tfidf: sp.csr_array) -> dict[str, np.ndarray]:
    """`word_numbers` and `word_weights` for the item head, from a matrix [items, words]."""
    entries = tfidf.tocoo()
    order = np.lexsort((-entries.data, entries.row))
    item, rank = entries.row[order], np.arange(entries.nnz) - tfidf.indptr[entries.row[order]]
    kept = rank < WORDS_PER_ITEM
    tables = {}
    for name, values in (("word_numbers", entries.col.astype(np.int32)), ("word_weights", entries.data)):
        tables[name] = np.zeros((WORDS_PER_ITEM, tfidf.shape[0]), values.dtype)
        tables[name][rank[kept], item[kept]] = values[order][kept]
    return tables


def unit(x: jax.Array) -> jax.Array:
    return x * inverse_length(x)[..., None]


def inverse_length(x: jax.Array) -> jax.Array:
    return jax.lax.rsqrt(jnp.vecdot(x, x, precision="highest") + 1e-12)
