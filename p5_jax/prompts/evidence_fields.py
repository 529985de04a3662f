"""The fields that give an explanation something to say: {evidence}, {topic}, {stance} and {interests}."""

import dataclasses
from collections.abc import Set
from functools import cached_property

import numpy as np

from p5_jax import keyed_random
from p5_jax.data.sentiment import NEUTRAL
from p5_jax.errors import P5Error
from p5_jax.prompts.evidence import ANY_FEATURE, MOST_SENTENCES, Evidence, Sentences
from p5_jax.prompts.fields import Fields
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.ragged import Ragged

_STANCES = ("Criticize", "Describe", "Praise")  # by sentiment


class EvidenceFields:
    """Retrieves and spells the evidence for a batch of records."""

    def __init__(self, fields: Fields) -> None:
        self._fields, self._scale = fields, fields.vocabulary.scale

    @cached_property
    def exists(self) -> bool:
        """Whether any training record has an explanation. Newer data than a run's own may have none."""
        return bool(self._fields.known("explanation")[self._fields.data.rows("train")].any())

    @cached_property
    def sentences(self) -> Sentences:
        if not self.exists:
            raise P5Error(
                f"{self._fields.data.path} has no explanations to draw on. Prepare it with reviews."
            )
        return Sentences(self._fields.data, self._scale)

    def retrieve(self, shown: Set[str], records: RecordBatch) -> Evidence:
        """By the records' user and item, and by their feature and rating only if those fields are `shown`."""
        features = np.full(len(records), ANY_FEATURE)
        if "feature" in shown:
            features = self.sentences.feature_numbers(self._fields.texts("feature", records))
        if "rating" in shown:
            sentiments = self._scale.sentiments(records.rating)
        elif self._scale.levels:
            expected = self._fields.rating_biases.expected(records.user, records.item)
            sentiments = self._scale.sentiments(expected)
        else:
            sentiments = np.full(len(records), NEUTRAL)
        return self.sentences.retrieve(records.user, records.item, features, sentiments)

    def tokens(self, shown: Set[str], records: RecordBatch, training: bool) -> dict[str, Ragged]:
        """All four fields. In training they follow the target, so that the model learns to follow them."""
        if training:
            evidence = self.sentences.paraphrases(records.row)
            count = 1 + keyed_random.below(MOST_SENTENCES, records.key, "evidence")
            evidence = dataclasses.replace(evidence, sentences=evidence.sentences.head(count))
        else:
            evidence = self.retrieve(shown, records)
        return {
            "evidence": evidence.sentences.expanded(self._sentence_tokens),
            "topic": self._feature_tokens.take(np.maximum(evidence.feature, -1)),
            "stance": self._stance_tokens.take(evidence.sentiment + 1),
            "interests": self.sentences.interests(records.user, records.row).expanded(self._feature_tokens),
        }

    def longest(self, name: str) -> int:
        """A bound on a field's tokens."""
        if name == "stance":
            return int(self._stance_tokens.lengths.max())
        table = self._sentence_tokens if name == "evidence" else self._feature_tokens
        return int(table.lengths.max(initial=0)) * (1 if name == "topic" else MOST_SENTENCES)

    @cached_property
    def _sentence_tokens(self) -> Ragged:
        return self._fields.encode([f"{text.rstrip('.')}." for text in self.sentences.texts])

    @cached_property
    def _feature_tokens(self) -> Ragged:
        """The last row is empty, for a feature that no review has."""
        return self._fields.encode([*self.sentences.features, ""])

    @cached_property
    def _stance_tokens(self) -> Ragged:
        return self._fields.encode(_STANCES)
