"""Item tokens: a vector for each item, and the head that scores them."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from flax import nnx

from p5_jax.model.config import T5Config
from p5_jax.model.dropout import Dropout
from p5_jax.model.layers import Features, logits, normal, project

WORDS_PER_ITEM = 20
_AGES = 32
# Adam moves every weight at about the same speed, so these set how fast each part of the head learns.
_QUERY_GAIN, _POOLING_GAIN, _BIAS_GAIN, _COPY_GAIN = 0.3, 2, 10, 25


class Items(nnx.Module):
    """An item's vector is its own plus the weighted sum of its words' vectors, at unit length."""

    def __init__(self, config: T5Config, rngs: nnx.Rngs) -> None:
        self.own = normal(rngs, 0.02, vocab=config.num_items, embed=config.width)
        self.query = nnx.Param(jnp.eye(config.width), axes=("embed", None))
        self.bias = normal(rngs, 0, vocab=config.num_items)
        self.scale = config.item_scale or 1.0
        self.first_token = config.vocab_size
        self.shortcuts, self.dropout_rate = config.item_shortcuts, config.shortcut_dropout_rate
        if self.shortcuts:
            age = jnp.arange(_AGES) - 2  # of a history's newest item: see prompts/examples.py
            self.pooling = nnx.Param(jnp.where(age >= 0, 0.7**age, 0) / _POOLING_GAIN, axes=("age",))
            self.copying = normal(rngs, 0, age=_AGES)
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

    def logits(
        self, hidden: jax.Array, vectors: jax.Array, batch: Features, segments: jax.Array, drop: Dropout
    ) -> jax.Array:
        """States [B, M, D], of the examples numbered `segments` [B, M] in their rows -> [B, M, items].

        Two shortcuts lead here from the items in an example's prompt, each with a learnt weight for every
        age in a history and one for anywhere else, such as a list. Their vectors are added to the query:
        on small data the T5 alone settles on popularity before it learns to carry them. And their own
        logits get a bias, since a history's items are the likest to its query, yet seldom come next.
        """
        query = project(hidden, self.query).astype(jnp.float32) * _QUERY_GAIN * hidden.shape[-1] ** -0.5
        item = batch["inputs"] - self.first_token
        own = (segments[:, :, None] == batch["inputs_segments"][:, None, :]) & (item >= 0)[:, None, :]
        item, age = jnp.maximum(item, 0), jnp.minimum(batch["inputs_recency"], _AGES - 1)
        if self.shortcuts:
            query += (own * self.pooling[...][age][:, None, :] * _POOLING_GAIN) @ drop(
                vectors[item], self.dropout_rate
            )
        scores = (
            logits((self.scale * _unit(query)).astype(hidden.dtype), vectors) + _BIAS_GAIN * self.bias[...]
        )
        if self.shortcuts:
            add = jax.vmap(lambda row, items, biases: row.at[:, items].add(biases))
            scores = add(scores, item, own * self.copying[...][age][:, None, :] * _COPY_GAIN)
        return scores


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
