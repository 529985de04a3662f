"""Reviewers' own sentences, which are served where the model's text is not sound."""

import dataclasses
import re
from collections.abc import Set

import numpy as np

from p5_jax.data.explanations import first_sentence, words_of
from p5_jax.data.sentiment import NEGATIVE, sentiment_of
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.english import FUNCTION_WORDS
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.templates import Template
from p5_jax.ragged import Ragged

QUOTABLE = ("explanation", "summary")


@dataclasses.dataclass(frozen=True)
class Written:
    """A batch's texts, and where each came from."""

    texts: list[str]
    quoted: np.ndarray  # whether each is a reviewer's own words
    evidence: Ragged  # the training sentences behind each explanation

    @staticmethod
    def of(texts: list[str], quoted: bool = False) -> "Written":
        return Written(texts, np.full(len(texts), quoted), Ragged.repeat([], len(texts)))


@dataclasses.dataclass(frozen=True)
class Quotes:
    """The rule's answers, and what the model's own must say in order to replace them."""

    written: Written
    features: list[str] | None = None  # for explanations
    sentiments: np.ndarray | None = None

    @staticmethod
    def of(builder: ExampleBuilder, shown: Set[str], field: str, records: RecordBatch) -> "Quotes":
        """A summary is the review's first sentence, and an explanation the best of its evidence."""
        if field == "summary":
            reviews = builder.fields.texts("review", records)
            return Quotes(Written.of(list(map(first_sentence, reviews)), quoted=True))
        sentences, evidence = builder.evidence.sentences, builder.evidence.retrieve(shown, records)
        if "feature" in shown:
            features = builder.fields.texts("feature", records)
        else:
            features = [sentences.features[number] for number in evidence.feature]
        stock = map(stock_sentence, features, evidence.sentiment)
        best = evidence.sentences.tolist()
        texts = [sentences.texts[x[0]] if x else other for x, other in zip(best, stock, strict=True)]
        written = Written(texts, evidence.sentences.lengths > 0, evidence.sentences)
        return Quotes(written, features, evidence.sentiment)

    def replaced_by(self, own: list[str]) -> Written:
        """The model's own text, if it has words. An explanation must also say what some evidence does."""
        sound = np.array([self._is_sound(text, record) for record, text in enumerate(own)])
        texts = [x if kept else quote for x, kept, quote in zip(own, sound, self.written.texts, strict=True)]
        return Written(texts, self.written.quoted & ~sound, self.written.evidence)

    def _is_sound(self, text: str, record: int) -> bool:
        words = words_of(text)
        if self.features is None or self.sentiments is None:
            return bool(words)
        telling = [word for word in words if word not in FUNCTION_WORDS]
        return (
            self.written.evidence.lengths[record] > 0
            and names(words, self.features[record])
            and sentiment_of(words) == self.sentiments[record]
            and len(set(telling)) == len(telling)  # greedy text repeats itself: "sturdy and sturdy"
        )


def is_quotable(template: Template) -> bool:
    field = template.answer_field
    return field == "explanation" or (field == "summary" and "review" in template.input_fields)


def names(words: list[str], feature: str) -> bool:
    return set(words).issuperset(words_of(feature))


def stock_sentence(feature: str, sentiment: int) -> str:
    """For an opinion that no reviewer has given."""
    feature = feature.strip() or "item"
    verb = "are" if re.search("[^su]s$", feature) else "is"
    return f"The {feature} {verb} {'poor' if sentiment == NEGATIVE else 'great'}"
