"""Text: the model's own where that is sound, or else a quote."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa

from p5_jax.answers.answerer import Answerer
from p5_jax.answers.baselines import MOST_TEXTS, Baselines
from p5_jax.answers.kind import SAMPLES, Answers, Kind, Line, Query
from p5_jax.answers.metrics import Columns, text_columns
from p5_jax.answers.quotes import QUOTABLE, Quotes, Written, is_quotable, names, stock_sentence
from p5_jax.answers.rating import Rating
from p5_jax.data.explanations import short_clauses, words_of
from p5_jax.data.sentiment import NEGATIVE, POSITIVE, sentiment_of
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.templates import Template

_MOST_CLAUSES = 16  # of a review, among which its complaint is looked for


class Text(Kind[Written]):
    """Any target that no other kind takes. ROUGE rewards bland text, so there are more metrics."""

    label, title, metric = "text", "text", "ROUGE-L"
    columns: ClassVar = {
        "prediction": pa.string(),
        "quoted": pa.bool_(),
        "evidence": pa.list_(pa.struct({"item_id": pa.string(), "text": pa.string()})),
    }

    @classmethod
    def takes(cls, template: Template) -> bool:
        return True

    @property
    def subject(self) -> str:
        if self.field == "explanation" and "feature" in self.template.input_fields:
            return "from a feature"
        return self.field or self.template.target

    def quotes(self, records: RecordBatch) -> Quotes | None:
        """None where there is nothing to quote."""
        if not is_quotable(self.template) or (
            self.field == "explanation" and not self.builder.evidence.exists
        ):
            return None
        return Quotes.of(self.builder, self.template.input_fields, self.field, records)

    def answer(self, answerer: Answerer, query: Query) -> list[Answers[Written]]:
        calibration = answerer.calibration
        quotes = self.quotes(query.records) if calibration else None
        is_own = calibration is None or self.field in calibration.own_text_fields
        if quotes and not is_own and not query.is_graded:
            return [Answers(quotes.written, quotes.written)]
        served = alone = Written.of(answerer.write(self.prompts(query)))
        if quotes:
            served = quotes.replaced_by(alone.texts) if is_own else quotes.written
        if quotes and is_own and self.field == "summary":
            served = self._no_kinder(answerer, served, query.records)
        return [Answers(alone, served, "" if served.texts == alone.texts else "quotes")]

    def lines(self, predictions: Written) -> list[Line]:
        lines: list[Line] = [{"prediction": text} for text in predictions.texts]
        for record, line in enumerate(lines if is_quotable(self.template) else ()):
            line["quoted"] = bool(predictions.quoted[record])
            if len(evidence := predictions.evidence.row(record)):
                line["evidence"] = list(map(self._cited, evidence))
        return lines

    def _cited(self, number: int) -> dict[str, str]:
        sentences, ids = self.builder.evidence.sentences, self.builder.data.items["item_id"]
        return {"item_id": ids[sentences.item[number]].as_py(), "text": sentences.texts[number]}

    def samples(self, predictions: Written) -> list[str]:
        return predictions.texts[:SAMPLES]

    def grade(self, records: RecordBatch, predictions: Written) -> Columns:
        builder, texts = self.builder, predictions.texts
        columns = text_columns(texts, builder.references(self.template, records))
        words = list(map(words_of, texts))
        if self.field == "explanation" and "feature" in builder.data.columns:
            pairs = zip(words, builder.fields.texts("feature", records), strict=True)
            columns["feature match"] = np.array([names(x, name) if name else np.nan for x, name in pairs])
        if self.field == "explanation" and builder.evidence.exists:
            columns["grounded"] = grounded(builder, records.item, texts)
        if self.field in QUOTABLE:
            said = np.array(list(map(sentiment_of, words)))
            rated = builder.vocabulary.scale.sentiments(records.rating)
            columns["agrees, low"] = np.where(rated == NEGATIVE, said == rated, np.nan)
            columns["agrees, high"] = np.where(rated == POSITIVE, said == rated, np.nan)
        return columns

    def grade_text(self, answers: Sequence[str], targets: Sequence[str]) -> Columns:
        return text_columns(answers, targets)

    def baselines(self, rules: Baselines, records: RecordBatch) -> dict[str, list[Written]]:
        source, systems = rules.builder, {}  # which differs from this kind's builder in a new domain
        train = source.sampler.plain(rules.rows(self.template)[:MOST_TEXTS])
        for usual, _ in collections.Counter(source.references(self.template, train)).most_common(1):
            systems["most frequent answer"] = [usual] * len(records)
        shown = {field for template in self.table for field in template.input_fields}
        if all("review" in template.input_fields for template in self.table):
            quotes = Quotes.of(self.builder, shown, "summary", records)
            systems["review's first sentence"] = quotes.written.texts
        if self.field == "explanation" and len(train):
            sentences = source.evidence.sentences
            if "feature" in shown:
                features = self.builder.fields.texts("feature", records)
                stock = systems['"The FEATURE is great"'] = [stock_sentence(x, POSITIVE) for x in features]
                numbers = sentences.feature_numbers(features)
                central = sentences.most_central(sentences.feature, numbers)
                systems["feature's central sentence"] = np.where(numbers >= 0, central, stock).tolist()
            if source is self.builder:
                systems["item's central sentence"] = sentences.most_central(sentences.item, records.item)
                systems["quoted evidence"] = Quotes.of(source, shown, "explanation", records).written.texts
        return {name: [Written.of(texts)] for name, texts in systems.items()}

    def _no_kinder(self, answerer: Answerer, summaries: Written, records: RecordBatch) -> Written:
        """Where a summary is kinder than the model's own rating of a review, the clause it rates lowest.

        Most training summaries praise, so the likeliest one often does even for a bad review.
        """
        builder, scale = self.builder, self.builder.vocabulary.scale
        rater = builder.mixture.best_prompt(Rating.fields, {"review"})
        said = np.array([sentiment_of(words_of(text)) for text in summaries.texts])
        doubtful = np.flatnonzero(said != NEGATIVE)
        if rater is None or "review" not in rater.fields or not len(doubtful):
            return summaries

        def ratings(some: RecordBatch) -> np.ndarray:
            return Rating(builder, rater).measure(answerer, some)[0].alone

        rated = scale.sentiments(np.array(scale.levels)[scale.nearest(ratings(records.take(doubtful)))])
        too_kind = doubtful[said[doubtful] > rated]
        reviews = builder.fields.texts("review", records.take(too_kind))
        options = [short_clauses(review)[:_MOST_CLAUSES] for review in reviews]
        if not len(owners := too_kind.repeat(list(map(len, options)))):
            return summaries
        clauses = np.array(list(itertools.chain(*options)), object)
        each = dataclasses.replace(records.take(owners), texts={"review": clauses})
        texts, quoted = np.array(summaries.texts, object), summaries.quoted.copy()
        for at in np.argsort(-ratings(each), kind="stable"):  # the lowest is written last
            texts[owners[at]], quoted[owners[at]] = clauses[at], True
        return Written(texts.tolist(), quoted, summaries.evidence)


def grounded(builder: ExampleBuilder, items: np.ndarray, texts: Sequence[str]) -> np.ndarray:
    """Whether each names a feature that its item's training reviews judge; NaN where they judge none."""
    pairs = zip(map(words_of, texts), builder.evidence.sentences.judged(items), strict=True)
    return np.array([any(names(x, y) for y in judged) if judged else np.nan for x, judged in pairs], float)
