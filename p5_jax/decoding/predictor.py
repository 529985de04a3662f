"""A model's answers to filled prompts. Evaluation, the batch job and `p5 ask` all use it."""

import dataclasses
from functools import cache

import jax
import numpy as np

from p5_jax.decoding.batches import map_batches, round_up
from p5_jax.decoding.greedy import greedy
from p5_jax.decoding.search import beam_search, score_paths
from p5_jax.decoding.trie import Trie
from p5_jax.model.t5 import T5
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.fill import Prompter
from p5_jax.prompts.packing import Batch
from p5_jax.prompts.ragged import Ragged
from p5_jax.prompts.sampling import Cases
from p5_jax.prompts.templates import Template
from p5_jax.prompts.tokenizer import EOS

BEAMS = 20
_MOST_SCORES = 1 << 22  # in one batch's largest array of children
_YES_NO_PROMPTS = 1 << 16  # filled at a time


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

    def __init__(self, model: T5, prompter: Prompter) -> None:
        self.prompter = prompter
        self.use(model)
        self.trie = cache(lambda field: Trie(prompter.fields.table(field), prompter.lexicon.tokenizer.size))
        self._tokens = (1 << 20 if jax.default_backend() == "cpu" else 1 << 25) // model.config.width

    def use(self, model: T5) -> None:
        """Swaps in other weights of the same shape."""
        self.model = model
        self._items = jax.jit(T5.item_vectors)(model)

    def prompts(self, template: Template, cases: Cases) -> Examples:
        return self.prompter.inputs(template, cases)[0]

    def top(self, prompts: Examples, field: str, count: int, excluded: Ragged | None = None) -> Ranking:
        """The best `count` of all answers, by beam search."""
        trie, beams = self.trie(field), max(count, BEAMS)
        hidden = Ragged.repeat([], len(prompts["inputs"])) if excluded is None else excluded
        width = round_up(int(hidden.lengths.max()), 64)

        def search(batch: Batch, index: np.ndarray) -> tuple[jax.Array, jax.Array]:
            closed = trie.closed(hidden.take(index), width)
            return beam_search(self.model, self._items, batch, trie.levels, closed, width=beams)

        leaves, scores = map_batches(search, prompts, self._tokens, self._most_rows(trie, beams))
        return Ranking(
            np.where(np.isfinite(scores), trie.answer_of_leaf[leaves], -1)[:, :count], scores[:, :count]
        )

    def score(self, prompts: Examples, field: str, candidates: np.ndarray) -> np.ndarray:
        """The exact log-probability of each of the candidates [prompts, C]; -inf for a -1."""
        trie = self.trie(field)

        def score(batch: Batch, index: np.ndarray) -> tuple[jax.Array]:
            return (score_paths(self.model, self._items, batch, trie.levels, trie.paths(candidates[index])),)

        (scores,) = map_batches(score, prompts, self._tokens, self._most_rows(trie, candidates.shape[1]))
        return np.where(candidates >= 0, scores, -np.inf)

    def distribution(self, prompts: Examples, field: str) -> np.ndarray:
        """Log-probabilities of all of a small set of answers."""
        count = len(self.trie(field).answer_of_leaf)
        return self.score(prompts, field, np.tile(np.arange(count), (len(prompts["inputs"]), 1)))

    def ratings(self, prompts: Examples, field: str) -> np.ndarray:
        """The expected value over the scale's answers."""
        values, _ = self.prompter.lexicon.scale.answers(self.prompter.fields.is_noisy(field))
        return np.exp(self.distribution(prompts, field)) @ values

    def log_odds(self, prompts: Examples, field: str) -> np.ndarray:
        """Of yes against no, or like against dislike."""
        return np.diff(self.distribution(prompts, field))[:, 0]

    def rank_candidates(self, template: Template, cases: Cases) -> Ranking:
        """The cases' candidates in order, by a prompt that lists them or by a yes/no prompt for each."""
        candidates = cases.candidates.padded(fill=-1)
        if template.answer_field == "is_item":
            scores = self._score_by_yes_no(template, cases, candidates)
        else:
            scores = self.score(self.prompts(template, cases), template.target_fields[0], candidates)
        return Ranking.of(candidates, scores)

    def _score_by_yes_no(self, template: Template, cases: Cases, candidates: np.ndarray) -> np.ndarray:
        """Asks about each of the candidates [cases, C] in a prompt of its own."""
        scores = np.full(candidates.shape, -np.inf)
        case, place = np.nonzero(candidates >= 0)
        for start in range(0, len(case), _YES_NO_PROMPTS):
            part = case[start : start + _YES_NO_PROMPTS], place[start : start + _YES_NO_PROMPTS]
            asked = dataclasses.replace(cases.take(part[0]), item=candidates[part])
            scores[part] = self.log_odds(self.prompts(template, asked), "is_item")
        return scores

    def tokens(self, prompts: Examples) -> list[list[int]]:
        """Greedy answers, without their end marks."""
        length = self.prompter.config.lengths["targets"]
        (tokens,) = map_batches(
            lambda batch, _: (greedy(self.model, self._items, batch, length=length),),
            prompts,
            self._tokens,
            256,
        )
        return Ragged.from_matrix(tokens, tokens > EOS).tolist()

    def texts(self, prompts: Examples) -> list[str]:
        return [self.prompter.lexicon.decode(tokens) for tokens in self.tokens(prompts)]

    def _most_rows(self, trie: Trie, beams: int) -> int:
        widest = max(
            len(level.vocabulary) * (beams if depth else 1) for depth, level in enumerate(trie.levels)
        )
        return max(
            1, min(_MOST_SCORES // widest, self._tokens // beams if len(trie.levels) > 1 else self._tokens)
        )
