"""A model's answers to filled prompts. Evaluation, the batch job and `p5 ask` all use it."""

import dataclasses
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import jax
import numpy as np

from p5_jax.counts.clusters import BRANCHES
from p5_jax.decoding.batches import map_batches, round_up
from p5_jax.decoding.greedy import greedy
from p5_jax.decoding.search import search
from p5_jax.decoding.trie import Trie
from p5_jax.feeds.packing import Batch
from p5_jax.model.heads.vectors import Table
from p5_jax.model.loss import row_losses
from p5_jax.model.t5 import T5
from p5_jax.model.weights import rounded_model
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.templates import Template
from p5_jax.prompts.tokenizer import EOS, UNK
from p5_jax.ragged import Ragged

BEAMS = 20
_MOST_SCORES = 1 << 22  # in one batch's largest array of children
_SHORT_PROMPT = 32  # tokens
_YES_NO_PROMPTS = 1 << 16  # filled at a time

_row_losses = jax.jit(row_losses, static_argnames="item_slots")


@dataclasses.dataclass(frozen=True)
class Ranking:
    """Best first. Where a row runs out of items, it has -1 and -inf."""

    items: np.ndarray
    scores: np.ndarray

    @staticmethod
    def of(items: np.ndarray, scores: np.ndarray) -> "Ranking":
        order = np.argsort(-scores, axis=1, kind="stable")
        return Ranking(*(np.take_along_axis(x, order, 1) for x in (items, scores)))


class Predictor:
    """`field` names the set of allowed answers, as a template's target does: "item_number", "rating" ..."""

    def __init__(self, model: T5, builder: ExampleBuilder) -> None:
        self.builder = builder
        self.use(model)
        self.trie = cache(self._trie)
        on_cpu = jax.default_backend() == "cpu"
        self._tokens = (1 << 19 if on_cpu else 1 << 25) // model.config.width
        self._fine = on_cpu and model.config.width >= 512  # where padding costs more than compiling
        # Each step of greedy decoding reads every weight, and many rows share that cost.
        self._greedy_batch = (8 * self._tokens, 256) if on_cpu else (self._tokens, 2048)

    def use(self, model: T5) -> None:
        """Swaps in other weights of the same shape."""
        self.model = rounded_model(model)
        vars(self).pop("_items", None)

    @cached_property
    def _items(self) -> Table | None:
        return jax.jit(T5.item_table)(self.model)

    def prompts(self, template: Template, records: RecordBatch) -> Examples:
        return self.builder.inputs(template, records)[0]

    def search(
        self,
        prompts: Examples,
        field: str,
        beams: int,
        exclusions: Sequence[Ragged],
        allowed: np.ndarray | None = None,
        candidates: np.ndarray | None = None,
    ) -> tuple[list[Ranking], np.ndarray]:
        """A beam search without each set of `exclusions`, and the `score` of any candidates."""
        trie = self.trie(field)
        widths = [round_up(int(excluded.lengths.max()), 64) for excluded in exclusions]
        sizes = trie.sizes(allowed)
        open_nodes = None if allowed is None else jax.device_put([size > 0 for size in sizes])
        listed = np.zeros((len(prompts["inputs"]), 0), int) if candidates is None else candidates

        def run(batch: Batch, index: np.ndarray) -> list[Any]:
            closed = [trie.closed(x.take(index), w, sizes) for x, w in zip(exclusions, widths, strict=True)]
            paths = trie.paths(listed[index]) if listed.size else None
            found, scores = search(
                self.model, self._items, batch, trie.levels, closed, open_nodes, paths, width=beams
            )
            return [*jax.tree.leaves(found), listed[index] if scores is None else scores]

        *tops, scores = map_batches(
            run, prompts, self._tokens, self._most_rows(trie, beams + listed.shape[1]), self._fine
        )
        rankings = [
            Ranking(np.where(np.isfinite(best), trie.answer_of_leaf[leaves], -1), best)
            for leaves, best in zip(tops[::2], tops[1::2], strict=True)
        ]
        return rankings, np.where(listed >= 0, scores, -np.inf)

    def score(self, prompts: Examples, field: str, candidates: np.ndarray) -> np.ndarray:
        """The exact log-probability of each of the candidates [prompts, C]; -inf for a -1."""
        return self.search(prompts, field, 0, [], candidates=candidates)[1]

    def distribution(self, prompts: Examples, field: str) -> np.ndarray:
        """Log-probabilities of all of a small set of answers."""
        count = len(self.trie(field).answer_of_leaf)
        return self.score(prompts, field, np.tile(np.arange(count), (len(prompts["inputs"]), 1)))

    def ratings(self, prompts: Examples, field: str) -> np.ndarray:
        """The expected value over the scale's answers."""
        values, _ = self.builder.vocabulary.scale.answers(self.builder.fields.is_noisy(field))
        return np.exp(self.distribution(prompts, field)) @ values

    def log_odds(self, prompts: Examples, field: str) -> np.ndarray:
        """Of yes against no, or like against dislike."""
        return np.diff(self.distribution(prompts, field))[:, 0]

    def rank_by_yes_no(self, template: Template, records: RecordBatch) -> Ranking:
        """Asks about each of the records' candidates in a prompt of its own."""
        candidates = records.candidates.matrix()
        scores = np.full(candidates.shape, -np.inf)
        case, place = np.nonzero(candidates >= 0)
        for start in range(0, len(case), _YES_NO_PROMPTS):
            part = case[start : start + _YES_NO_PROMPTS], place[start : start + _YES_NO_PROMPTS]
            asked = dataclasses.replace(records.take(part[0]), item=candidates[part])
            scores[part] = self.log_odds(self.prompts(template, asked), "is_item")
        return Ranking.of(candidates, scores)

    def tokens(self, prompts: Examples) -> list[list[int]]:
        """Greedy answers, without their end marks."""
        length = self.builder.config.lengths["targets"]

        def run(batch: Batch, _: np.ndarray) -> tuple[jax.Array]:
            parts = min(round_up(batch["inputs"].size // self._tokens), len(batch["inputs"]))
            return (greedy(self.model, self._items, batch, length=length, parts=parts),)

        # Each shape is slow to compile, so prompts of many lengths get few.
        fine = self._fine and prompts["inputs"].lengths.max() <= _SHORT_PROMPT
        (tokens,) = map_batches(run, prompts, *self._greedy_batch, fine, short_last=self._fine)
        return Ragged.from_matrix(tokens, tokens > EOS).tolist()

    def likelihoods(self, block: Examples) -> np.ndarray:
        """The log-probability of each example's targets, over the whole vocabulary, as in training."""
        targets, prompts = block["targets"], {name: x for name, x in block.items() if name != "targets"}
        length = round_up(int(targets.lengths.max()))
        slots = int(targets.row_sums(targets.flat() >= self.model.config.vocab_size).max())

        def run(batch: Batch, index: np.ndarray) -> tuple[jax.Array]:
            tokens = targets.take(index).padded(length)
            batch |= {"targets": tokens, "targets_segments": np.sign(tokens)}
            return (_row_losses(self.model, batch, item_slots=slots),)

        widest = length * self.model.config.vocab_size + slots * self.model.config.num_items
        return (
            -map_batches(run, prompts, self._tokens, max(1, 8 * _MOST_SCORES // widest))[0] * targets.lengths
        )

    def texts(self, prompts: Examples) -> list[str]:
        """Greedy answers, with any item by its own ID, and without the mark for an unknown piece."""
        vocabulary, ids = self.builder.vocabulary, self.builder.data.items["item_id"]
        return [
            vocabulary.decode([token for token in tokens if token != UNK], lambda item: f"item_{ids[item]}")
            for tokens in self.tokens(prompts)
        ]

    def _trie(self, field: str) -> Trie:
        vocabulary = self.builder.vocabulary
        if field not in ("item", "item_number") or not vocabulary.item_token_count:
            return Trie(self.builder.fields.table(field))
        clusters, items = vocabulary.item_clusters, np.arange(vocabulary.item_token_count)
        path = [items] if clusters is None else [clusters // BRANCHES, clusters, items]
        return Trie(Ragged.from_matrix(np.column_stack(path)), of_items=True)

    def _most_rows(self, trie: Trie, beams: int) -> int:
        """As many prompts as keep a batch's logits, and its beams' activations, within bounds."""
        first, *deeper = trie.levels
        if first.of_items:
            width = self.model.config.width
            return max(
                1, _MOST_SCORES // max([first.widest, *(beams * x.widest * width // 2 for x in deeper)])
            )
        widest = max([len(first.vocabulary), *(len(level.vocabulary) * beams for level in deeper)])
        return max(1, min(_MOST_SCORES // widest, self._tokens // (beams if deeper else 1)))
