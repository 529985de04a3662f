"""Explanations and summaries as served: the model's own text where that is sound, or else a quote."""

import dataclasses
import re
from collections.abc import Set

import numpy as np

from p5_jax.data.explanations import first_sentence, words_of
from p5_jax.data.sentiment import NEGATIVE, sentiment_of
from p5_jax.decoding.predictor import Predictor
from p5_jax.prompts.english import FUNCTION_WORDS
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.fill import Prompter
from p5_jax.prompts.ragged import Ragged
from p5_jax.prompts.sampling import Cases
from p5_jax.prompts.templates import Template

EXPLANATION, SUMMARY = QUOTABLE = ("explanation", "summary")


@dataclasses.dataclass(frozen=True)
class Written:
    texts: list[str]
    quoted: np.ndarray  # whether each is a reviewer's own words
    evidence: Ragged  # the training sentences behind each explanation


@dataclasses.dataclass(frozen=True)
class Quotes:
    """The rule's answers, and what the model's own must say in order to replace them."""

    written: Written
    features: list[str] | None = None  # for explanations
    sentiments: np.ndarray | None = None

    @staticmethod
    def of(prompter: Prompter, shown: Set[str], field: str, cases: Cases) -> "Quotes":
        """A summary is the review's first sentence, and an explanation the best of its evidence."""
        if field == SUMMARY:
            texts = [first_sentence(review) for review in prompter.fields.texts("review", cases)]
            return Quotes(Written(texts, np.ones(len(cases), bool), Ragged.repeat([], len(cases))))
        sentences, found = prompter.evidence.sentences, prompter.evidence.retrieve(shown, cases)
        if "feature" in shown:
            features = prompter.fields.texts("feature", cases)
        else:
            features = [sentences.features[number] for number in found.feature]
        texts = [
            sentences.texts[best[0]] if best else stock_sentence(feature, sentiment)
            for best, feature, sentiment in zip(
                found.sentences.tolist(), features, found.sentiment, strict=True
            )
        ]
        return Quotes(Written(texts, found.sentences.lengths > 0, found.sentences), features, found.sentiment)

    def replaced_by(self, own: list[str]) -> Written:
        """The model's own text, if it has words. An explanation must also say what some evidence does."""
        sound = np.array([self._is_sound(text, case) for case, text in enumerate(own)])
        texts = [x if kept else quote for x, kept, quote in zip(own, sound, self.written.texts, strict=True)]
        return Written(texts, self.written.quoted & ~sound, self.written.evidence)

    def _is_sound(self, text: str, case: int) -> bool:
        words = words_of(text)
        if self.features is None or self.sentiments is None:
            return bool(words)
        telling = [word for word in words if word not in FUNCTION_WORDS]
        return (
            self.written.evidence.lengths[case] > 0
            and names(words, self.features[case])
            and sentiment_of(words) == self.sentiments[case]
            and len(set(telling)) == len(telling)  # greedy text repeats itself: "sturdy and sturdy"
        )


@dataclasses.dataclass(frozen=True)
class Writer:
    """`trusted` has the fields for which the model's own text beat the rule's. None never quotes."""

    predictor: Predictor
    trusted: Set[str] | None = None

    def quotes(self, template: Template, cases: Cases) -> Quotes | None:
        """None where there is nothing to quote."""
        prompter, field = self.predictor.prompter, template.answer_field
        if self.trusted is None or not is_quotable(template):
            return None
        if field == EXPLANATION and not prompter.evidence.exists:
            return None
        return Quotes.of(prompter, template.input_fields, str(field), cases)

    def write(
        self, template: Template, prompts: Examples, cases: Cases, own: list[str] | None = None
    ) -> Written:
        """`own` is the model's text, if the caller has it already."""
        quotes = self.quotes(template, cases)
        if quotes and template.answer_field not in (self.trusted or ()):
            return quotes.written
        own = self.predictor.texts(prompts) if own is None else own
        if quotes:
            return quotes.replaced_by(own)
        return Written(own, np.zeros(len(own), bool), Ragged.repeat([], len(own)))


def is_quotable(template: Template) -> bool:
    field = template.answer_field
    return field == EXPLANATION or (field == SUMMARY and "review" in template.input_fields)


def names(words: list[str], feature: str) -> bool:
    return set(words).issuperset(words_of(feature))


def stock_sentence(feature: str, sentiment: int) -> str:
    """For an opinion that no reviewer has given."""
    feature = feature.strip() or "item"
    verb = "are" if re.search("[^su]s$", feature) else "is"
    return f"The {feature} {verb} {'poor' if sentiment == NEGATIVE else 'great'}"
