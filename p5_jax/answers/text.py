"""Explanations and summaries as served: the model's own text where that is sound, or else a quote."""

import dataclasses
import itertools
import re
from collections.abc import Set

import numpy as np

from p5_jax.data.explanations import first_sentence, short_clauses, words_of
from p5_jax.data.sentiment import NEGATIVE, sentiment_of
from p5_jax.decoding.predictor import Predictor
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.english import FUNCTION_WORDS
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.templates import Answer, Template
from p5_jax.ragged import Ragged

EXPLANATION, SUMMARY = QUOTABLE = ("explanation", "summary")
_MOST_CLAUSES = 16  # of a review, among which its complaint is looked for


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
    def of(builder: ExampleBuilder, shown: Set[str], field: str, records: RecordBatch) -> "Quotes":
        """A summary is the review's first sentence, and an explanation the best of its evidence."""
        if field == SUMMARY:
            texts = [first_sentence(review) for review in builder.fields.texts("review", records)]
            return Quotes(Written(texts, np.ones(len(records), bool), Ragged.repeat([], len(records))))
        sentences, found = builder.evidence.sentences, builder.evidence.retrieve(shown, records)
        if "feature" in shown:
            features = builder.fields.texts("feature", records)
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

    def quotes(self, template: Template, records: RecordBatch) -> Quotes | None:
        """None where there is nothing to quote."""
        builder, field = self.predictor.builder, template.answer_field
        if self.trusted is None or not is_quotable(template):
            return None
        if field == EXPLANATION and not builder.evidence.exists:
            return None
        return Quotes.of(builder, template.input_fields, str(field), records)

    def write(
        self, template: Template, prompts: Examples, records: RecordBatch, own: list[str] | None = None
    ) -> Written:
        """`own` is the model's text, if the caller has it already."""
        quotes = self.quotes(template, records)
        if quotes and template.answer_field not in (self.trusted or ()):
            return quotes.written
        own = self.predictor.texts(prompts) if own is None else own
        if quotes is None:
            return Written(own, np.zeros(len(own), bool), Ragged.repeat([], len(own)))
        written = quotes.replaced_by(own)
        return self._no_kinder(written, records) if template.answer_field == SUMMARY else written

    def _no_kinder(self, summaries: Written, records: RecordBatch) -> Written:
        """Where a summary is kinder than the model's own rating of a review, the clause it rates lowest.

        Most training summaries praise, so the likeliest one often does even for a bad review.
        """
        builder, scale = self.predictor.builder, self.predictor.builder.vocabulary.scale
        rater = builder.mixture.best_prompt(Answer.RATING, {"review"})
        said = np.array([sentiment_of(words_of(text)) for text in summaries.texts])
        if (
            rater is None
            or "review" not in rater.fields
            or not len(doubtful := np.flatnonzero(said != NEGATIVE))
        ):
            return summaries

        def ratings(some: RecordBatch) -> np.ndarray:
            return self.predictor.ratings(self.predictor.prompts(rater, some), rater.target_fields[0])

        rated = scale.sentiments(np.array(scale.levels)[scale.nearest(ratings(records.take(doubtful)))])
        too_kind = doubtful[said[doubtful] > rated]
        options = [
            short_clauses(text)[:_MOST_CLAUSES]
            for text in builder.fields.texts("review", records.take(too_kind))
        ]
        owners, listed = (
            too_kind.repeat(list(map(len, options))),
            np.array(list(itertools.chain(*options)), object),
        )
        if not len(owners):
            return summaries
        each = dataclasses.replace(records.take(owners), texts={"review": listed})
        texts, quoted = np.array(summaries.texts, object), summaries.quoted.copy()
        for at in np.argsort(-ratings(each), kind="stable"):  # the lowest is written last
            texts[owners[at]], quoted[owners[at]] = listed[at], True
        return Written(texts.tolist(), quoted, summaries.evidence)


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
