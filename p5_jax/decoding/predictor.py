"""A model's answers to prompts that are tokens already. Axes: P prompts, C candidates."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from p5_jax.decoding.batches import map_batches, round_up
from p5_jax.decoding.devices import LocalDevices
from p5_jax.decoding.greedy import greedy
from p5_jax.decoding.search import search
from p5_jax.decoding.trie import Trie
from p5_jax.device import tuning
from p5_jax.feeds.packing import Batch
from p5_jax.model.heads.vectors import ItemVectors
from p5_jax.model.loss import row_losses
from p5_jax.model.p5 import P5
from p5_jax.model.weights import rounded_model
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.tokenizer import EOS
from p5_jax.ragged import Ragged

BEAM_WIDTHS = (20, 50, 100)  # of a search down several levels; each is compiled apart
_SHORT_PROMPT = 32  # tokens

_row_losses = jax.jit(row_losses, static_argnames="item_slots")


@dataclasses.dataclass(frozen=True)
class Ranking:
    """Best first. Where a row runs out of items, it has -1 and -inf."""

    items: Int[np.ndarray, "P C"]
    scores: Float[np.ndarray, "P C"]

    @staticmethod
    def of(items: np.ndarray, scores: np.ndarray) -> "Ranking":
        order = np.argsort(-scores, axis=1, kind="stable")
        return Ranking(*(np.take_along_axis(x, order, 1) for x in (items, scores)))

    @staticmethod
    def of_leaves(trie: Trie, leaves: np.ndarray, scores: np.ndarray) -> "Ranking":
        return Ranking(np.where(np.isfinite(scores), trie.answer_of_leaf[leaves], -1), scores)

    @staticmethod
    def best(
        scores: Float[np.ndarray, "P items"], count: int, hidden: Ragged, allowed: np.ndarray | None
    ) -> "Ranking":
        """The top of every item's scores, without each row's `hidden` items."""
        scores = scores.copy() if allowed is None else np.where(allowed, scores, -np.inf)
        scores[hidden.row_numbers(), hidden.flat()] = -np.inf
        count = min(count, scores.shape[1])
        items = np.sort(np.argpartition(scores, -count, 1)[:, -count:], 1)
        top = np.take_along_axis(scores, items, 1)
        return Ranking.of(np.where(np.isfinite(top), items, -1), top)

    @staticmethod
    def stack(blocks: Sequence["Ranking"]) -> "Ranking":
        return Ranking(np.vstack([x.items for x in blocks]), np.vstack([x.scores for x in blocks]))

    def take(self, index: np.ndarray) -> "Ranking":
        return Ranking(self.items[index], self.scores[index])

    def head(self, count: int | None) -> "Ranking":
        return Ranking(self.items[:, :count], self.scores[:, :count])


class Predictor:
    """Runs a model over any number of prompts, in batches that suit the device."""

    def __init__(self, model: P5) -> None:
        self.devices, width = LocalDevices(), model.spec.width
        self.model = self.devices.copied(rounded_model(model))
        self._tokens = self.devices.count * tuning().search_activations // width
        self._most_scores = self.devices.count * tuning().most_scores
        self._fine = width >= tuning().least_width_to_pad_finely

    @cached_property
    def _items(self) -> ItemVectors | None:
        return self._composed_items()

    def _composed_items(self) -> ItemVectors | None:
        return jax.jit(P5.item_vectors)(self.model)

    @cached_property
    def item_vectors(self) -> Float[np.ndarray, "items width"] | None:
        """At unit length, in the catalogue's order. None if items are no tokens of their own."""
        if self._items is None:
            return None
        return np.asarray(jax.device_get(self._items)[np.arange(self.model.spec.num_items)], np.float32)

    def search(
        self,
        prompts: Examples,
        trie: Trie,
        beams: int,
        exclusions: Sequence[Ragged],
        allowed: np.ndarray | None = None,
        candidates: np.ndarray | None = None,
    ) -> tuple[list[Ranking], np.ndarray]:
        """A beam search without each set of `exclusions`, and the `score` of any candidates."""
        widths = [round_up(int(excluded.lengths.max()), 64) for excluded in exclusions]
        model, items, sizes = self.model, self._items, trie.sizes(allowed)
        is_open = None if allowed is None else jax.device_put([size > 0 for size in sizes])
        listed = np.zeros((len(prompts["inputs"]), 0), int) if candidates is None else candidates

        def run(batch: Batch, index: np.ndarray) -> list[Any]:
            closed = [trie.closed(x.take(index), w, sizes) for x, w in zip(exclusions, widths, strict=True)]
            paths = trie.paths(listed[index]) if listed.size else None
            leaves, scores = search(
                model, items, self.devices.split(batch), trie.levels, closed, is_open, paths, beams
            )
            return [*jax.tree.leaves(leaves), listed[index] if scores is None else scores]

        most_rows = self._most_rows(trie, beams + listed.shape[1])
        *tops, scores = map_batches(run, prompts, self._tokens, most_rows, self._fine)
        rankings = [Ranking.of_leaves(trie, *top) for top in zip(tops[::2], tops[1::2], strict=True)]
        return rankings, np.where(listed >= 0, scores, -np.inf)

    def score(
        self, prompts: Examples, trie: Trie, candidates: Int[np.ndarray, "P C"]
    ) -> Float[np.ndarray, "P C"]:
        """The exact log-probability of each of the candidates; -inf for a -1."""
        return self.search(prompts, trie, 0, [], candidates=candidates)[1]

    def distribution(self, prompts: Examples, trie: Trie) -> Float[np.ndarray, "P answers"]:
        """Log-probabilities of all of a small set of answers."""
        answers = np.arange(len(trie.answer_of_leaf))
        return self.score(prompts, trie, np.tile(answers, (len(prompts["inputs"]), 1)))

    def generate(self, prompts: Examples, length: int) -> list[list[int]]:
        """Greedy answers of at most `length` tokens, without their end marks."""

        def run(batch: Batch, _: np.ndarray) -> tuple[jax.Array]:
            parts = min(round_up(batch["inputs"].size // self._tokens), len(batch["inputs"]))
            return (greedy(self.model, self._items, self.devices.split(batch), length=length, parts=parts),)

        # Each shape is slow to compile, so prompts of many lengths get few.
        fine = self._fine and prompts["inputs"].lengths.max() <= _SHORT_PROMPT
        size = self.devices.count * tuning().greedy_activations // self.model.spec.width
        rows = self.devices.count * tuning().greedy_rows
        (tokens,) = map_batches(run, prompts, size, rows, fine, short_last=self._fine)
        return Ragged.from_matrix(tokens, tokens > EOS).tolist()

    def likelihoods(self, prompts: Examples, targets: Ragged) -> Float[np.ndarray, "P"]:
        """The log-probability of each prompt's target, over the whole vocabulary, as in training."""
        length = round_up(int(targets.lengths.max()))
        slots = int(targets.row_sums(targets.flat() >= self.model.spec.vocab_size).max())

        def run(batch: Batch, index: np.ndarray) -> tuple[jax.Array]:
            tokens = targets.take(index).padded(length)
            batch |= {"targets": tokens, "targets_segments": np.sign(tokens)}
            return (_row_losses(self.model, self.devices.split(batch), item_slots=slots),)

        widest = length * self.model.spec.vocab_size + slots * self.model.spec.num_items
        (losses,) = map_batches(run, prompts, self._tokens, max(1, 8 * self._most_scores // widest))
        return -losses * targets.lengths

    def _most_rows(self, trie: Trie, beams: int) -> int:
        """As many prompts as keep a batch's logits, and its beams' activations, within bounds."""
        first, *deeper = trie.levels
        if first.of_items:
            width = self.model.spec.item_size
            widest = max([first.widest, *(beams * level.widest * width // 2 for level in deeper)])
            return max(1, self._most_scores // widest)
        widest = max([len(first.vocabulary), *(len(level.vocabulary) * beams for level in deeper)])
        return max(1, min(self._most_scores // widest, self._tokens // (beams if deeper else 1)))
