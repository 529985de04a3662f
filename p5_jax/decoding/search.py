"""Searches and scores answers in a trie, on the device.

An answer's score sums log-probabilities normalised over each node's children, before any filter.
Axes: B prompts, N beams, W a node's children, C candidates.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from p5_jax.decoding.session import Session
from p5_jax.decoding.trie import Level
from p5_jax.model.layers import Features
from p5_jax.model.t5 import T5


class _Walk:
    """Beams on their way down a trie. `beams` is how many there are before each level."""

    def __init__(self, model: T5, items: jax.Array | None, batch: Features, beams: Sequence[int]) -> None:
        self._session = Session(model, items, batch, jnp.asarray(np.repeat(np.arange(len(beams)), beams)))
        self._caches = self._session.empty_caches()
        self._slot = 0
        rows = self._session.rows
        self._ancestors = jnp.zeros((rows, 1, sum(beams)), bool)
        self._tokens = jnp.zeros((rows, 1), jnp.int32)
        self.nodes = jnp.zeros((rows, 1), jnp.int32)
        self.scores = jnp.zeros((rows, 1))

    def children(self, level: Level) -> jax.Array:
        """The score of each beam's every child, [B, N, W], and -inf where a node has fewer."""
        session, beams = self._session, self.nodes.shape[1]
        self._ancestors |= jnp.eye(beams, self._ancestors.shape[2], self._slot, bool)
        hidden, self._caches = session.step(self._tokens, self._slot, self._ancestors, self._caches)
        self._slot += beams
        if level.widest == 1:
            return self.scores[..., None]
        if level.of_items:  # all of them, in order, from the root
            return jax.nn.log_softmax(session.item_logits(hidden))
        logits = session.model.text_logits(hidden, level.vocabulary)
        child = level.first_child[self.nodes, None] + jnp.arange(level.widest)
        own = jnp.take_along_axis(logits, level.column.at[child].get(mode="clip"), -1)
        own = jnp.where(jnp.arange(level.widest) < level.child_count[self.nodes, None], own, -jnp.inf)
        return self.scores[..., None] + jax.nn.log_softmax(own)

    def advance(self, level: Level, beam: jax.Array, nodes: jax.Array, scores: jax.Array) -> None:
        """Makes `nodes`, children of the beams numbered `beam`, the new beams."""
        self._ancestors = jnp.take_along_axis(self._ancestors, beam[..., None], 1)
        self._tokens, self.nodes, self.scores = level.token[nodes], nodes, scores


@functools.partial(jax.jit, static_argnames="width")
def beam_search(
    model: T5,
    items: jax.Array | None,
    batch: Features,
    levels: Sequence[Level],
    closed: jax.Array,
    width: int,
) -> tuple[jax.Array, jax.Array]:
    """The best leaves and their scores, best first, avoiding `Trie.closed`. A score of -inf marks no leaf."""
    beams = [1] + [min(width, len(level.token)) for level in levels]
    walk = _Walk(model, items, batch, beams[:-1])
    for level, (parents, slots), keep in zip(levels, closed, beams[1:], strict=True):
        scores = walk.children(level)
        rows, count, widest = scores.shape
        holds = (walk.nodes[:, None, :] == parents[:, :, None]) & jnp.isfinite(walk.scores)[:, None, :]
        beam = jnp.where(holds.any(-1), holds.argmax(-1), count)  # past the end, where a write is dropped
        scores = scores.at[jnp.arange(rows)[:, None], beam, slots].set(-jnp.inf, mode="drop")
        best, place = jax.lax.top_k(scores.reshape(rows, -1), keep)
        beam, slot = jnp.divmod(place, widest)
        nodes = level.first_child[jnp.take_along_axis(walk.nodes, beam, 1)] + slot
        walk.advance(level, beam, jnp.where(jnp.isfinite(best), nodes, 0), best)
    return walk.nodes, walk.scores


@jax.jit
def score_paths(
    model: T5, items: jax.Array | None, batch: Features, levels: Sequence[Level], paths: jax.Array
) -> jax.Array:
    """The exact score [B, C] of each candidate, from its `Trie.paths`."""
    count = paths.shape[2]
    walk = _Walk(model, items, batch, [1] + [count] * (len(levels) - 1))
    for depth, (level, nodes) in enumerate(zip(levels, paths, strict=True)):
        scores = walk.children(level)
        beam = jnp.broadcast_to(jnp.arange(count) if depth else 0, nodes.shape)
        slot = nodes - level.first_child[walk.nodes]
        walk.advance(level, beam, nodes, scores[jnp.arange(len(nodes))[:, None], beam, slot])
    return walk.scores
