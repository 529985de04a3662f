"""Searches and scores answers in a trie, on the device.

An answer's score sums log-probabilities normalised over each node's children, before any filter.
Axes: B prompts, N beams, W a node's children, C candidates, L levels, X closed nodes.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from p5_jax.decoding.state import DecoderState
from p5_jax.decoding.trie import Level
from p5_jax.model.heads.vectors import ItemVectors
from p5_jax.model.layers import Features
from p5_jax.model.p5 import P5
from p5_jax.model.precision import in_own_precision
from p5_jax.model.t5 import Step

Allowed = Sequence[Bool[Array, "nodes"]] | None  # at each level, the nodes that lead to an allowed answer
Leaves = tuple[Int[Array, "B N"], Float[Array, "B N"]]  # and their scores, best first; -inf marks no leaf


class _Walk:
    """Beams on their way down a trie. `beams` is how many there are before each level."""

    def __init__(self, state: DecoderState, beams: Sequence[int]) -> None:
        self._is_flat = not state.model.spec.item_groups
        self._state, self._positions = state, jnp.asarray(np.repeat(np.arange(len(beams)), beams))
        self._caches = state.empty_caches(sum(beams))
        self._slot = self._depth = 0
        self._ancestors = jnp.zeros((state.rows, 1, sum(beams)), bool)
        self._tokens = self.nodes = jnp.zeros((state.rows, 1), jnp.int32)
        self.scores = jnp.zeros((state.rows, 1))

    def children(self, level: Level) -> Float[Array, "B N W"]:
        """The score of each beam's every child, and -inf where a node has fewer."""
        state = self._state
        hidden = None if level.of_items else self._step()
        if level.widest == 1:
            return self.scores[..., None]
        if level.of_items and self._is_flat:  # every item, in order, is a child of the root
            return state.root_scores
        child = level.first_child[self.nodes, None] + jnp.arange(level.widest)
        if hidden is None:
            logits = state.child_logits(self._depth, level.token.at[child].get(mode="clip"))
        else:
            logits = state.model.t5.logits(hidden, level.vocabulary)
            logits = jnp.take_along_axis(logits, level.column.at[child].get(mode="clip"), -1)
        logits = jnp.where(jnp.arange(level.widest) < level.child_count[self.nodes, None], logits, -jnp.inf)
        return self.scores[..., None] + jax.nn.log_softmax(logits)

    def advance(self, level: Level, beam: Array, nodes: Array, scores: Array) -> None:
        """Makes `nodes`, children of the beams numbered `beam`, the new beams."""
        self._ancestors = jnp.take_along_axis(self._ancestors, beam[..., None], 1)
        self._tokens, self.nodes, self.scores = level.token[nodes], nodes, scores
        self._depth += 1

    def _step(self) -> Array:
        beams = self.nodes.shape[1]
        self._ancestors |= jnp.eye(beams, self._ancestors.shape[2], self._slot, bool)
        step = Step(self._caches, self._slot, self._positions, self._ancestors)
        hidden, self._caches = self._state.step(self._tokens, step)
        self._slot += beams
        return hidden


@functools.partial(jax.jit, static_argnames="width")
@in_own_precision
def search(
    model: P5,
    items: ItemVectors | None,
    batch: Features,
    levels: Sequence[Level],
    closed: Sequence[Int[Array, "L 2 B X"]],
    allowed: Allowed,
    paths: Int[Array, "L B C"] | None,
    width: int,
) -> tuple[list[Leaves], Float[Array, "B C"] | None]:
    """From one pass of the encoder: a beam search for each of `closed`, and the scores of `paths`.

    The arguments come from `Trie.closed` and `Trie.paths`.
    """
    beams = width * len(closed) + (0 if paths is None else paths.shape[2])
    queries = 1 if levels[0].of_items else 1 + beams * (len(levels) - 1)
    state = DecoderState.encode(model, items, batch, queries)
    leaves = [_beam_search(state, levels, one, allowed, width) for one in closed]
    return leaves, None if paths is None else _score_paths(state, levels, paths)


def _beam_search(
    state: DecoderState, levels: Sequence[Level], closed: Array, allowed: Allowed, width: int
) -> Leaves:
    beams = [1] + [min(width, len(level.token)) for level in levels]
    walk = _Walk(state, beams[:-1])
    for depth, (level, (parents, slots), keep) in enumerate(zip(levels, closed, beams[1:], strict=True)):
        scores = walk.children(level)
        rows, count, widest = scores.shape
        if allowed is not None:
            child = level.first_child[walk.nodes, None] + jnp.arange(widest)
            scores = jnp.where(allowed[depth].at[child].get(mode="clip"), scores, -jnp.inf)
        holds = (walk.nodes[:, None, :] == parents[:, :, None]) & jnp.isfinite(walk.scores)[:, None, :]
        beam = jnp.where(holds.any(-1), holds.argmax(-1), count)  # past the end, where a write is dropped
        scores = scores.at[jnp.arange(rows)[:, None], beam, slots].set(-jnp.inf, mode="drop")
        best, place = jax.lax.top_k(scores.reshape(rows, -1), keep)
        beam, slot = jnp.divmod(place, widest)
        nodes = level.first_child[jnp.take_along_axis(walk.nodes, beam, 1)] + slot
        walk.advance(level, beam, jnp.where(jnp.isfinite(best), nodes, 0), best)
    return walk.nodes, walk.scores


def _score_paths(
    state: DecoderState, levels: Sequence[Level], paths: Int[Array, "L B C"]
) -> Float[Array, "B C"]:
    """The exact score of each candidate."""
    count = paths.shape[2]
    walk = _Walk(state, [1] + [count] * (len(levels) - 1))
    for depth, (level, nodes) in enumerate(zip(levels, paths, strict=True)):
        scores = walk.children(level)
        beam = jnp.broadcast_to(jnp.arange(count) if depth else 0, nodes.shape)
        slot = nodes - level.first_child[walk.nodes]
        walk.advance(level, beam, nodes, scores[jnp.arange(len(nodes))[:, None], beam, slot])
    return walk.scores
