"""A model with all that it is served with."""

import dataclasses
from collections.abc import Callable
from typing import Any

from p5_jax.answers.calibration import Calibration
from p5_jax.answers.prior import PROFILE_TERM, REPEAT_TERMS, TREND_TERMS, HistoryFeatures, Weights
from p5_jax.counts.histories import Histories
from p5_jax.counts.item_text import text_rows
from p5_jax.counts.neighbours import Neighbours
from p5_jax.decoding.predictor import Predictor
from p5_jax.decoding.trie import Trie
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.templates import ID_FIELDS
from p5_jax.prompts.tokenizer import UNK
from p5_jax.ragged import Ragged


@dataclasses.dataclass(frozen=True)
class Answerer:
    """What each kind of answer is given to work with. With no calibration, the model answers alone."""

    builder: ExampleBuilder
    predictor: Predictor
    neighbours: Callable[[], Neighbours]  # read when the prior first needs them
    calibration: Calibration | None = None
    _tries: dict[str, Trie] = dataclasses.field(default_factory=dict)  # which copies of it share
    related: dict[str, Any] = dataclasses.field(default_factory=dict)  # likewise; related.py fills it

    def prior(self, mode: str) -> Weights | None:
        """The prior's weights, if it is on in this mode."""
        return self.calibration.prior.get(mode) if self.calibration else None

    def history_features(self, histories: Histories, *modes: str) -> HistoryFeatures | None:
        """What the prior needs, if it is on in any of these modes."""
        if not (terms := {term for mode in modes for term in self.prior(mode) or ()}):
            return None
        rates = None if terms.isdisjoint(REPEAT_TERMS) else self.builder.sampler.repeats.rates
        trends = None if terms.isdisjoint(TREND_TERMS) else self.builder.sampler.trends
        texts = text_rows(self.builder.data) if PROFILE_TERM in terms else None
        return HistoryFeatures(self.neighbours(), histories, rates, trends, texts)

    def trie(self, field: str) -> Trie:
        """All the answers that a target field allows."""
        if field not in self._tries:
            ids = self.builder.vocabulary.item_ids
            of_items = field in ID_FIELDS and ids.is_token
            answers = Ragged.from_matrix(ids.paths) if of_items else self.builder.fields.table(field)
            trie, spec = Trie(answers, of_items), self.predictor.model.spec
            if of_items and spec.num_items > len(answers):  # the model has spare rows for new items
                trie.make_room(spec.num_items, spec.cluster_size or spec.num_items)
            self._tries[field] = trie
        return self._tries[field]

    def write(self, prompts: Examples) -> list[str]:
        """The model's greedy text, with any item by its own ID, and without the mark for an unknown piece."""
        vocabulary, ids = self.builder.vocabulary, self.builder.data.items["item_id"]
        return [
            vocabulary.decode([token for token in tokens if token != UNK], lambda item: f"item_{ids[item]}")
            for tokens in self.predictor.generate(prompts, self.builder.config.lengths["targets"])
        ]
