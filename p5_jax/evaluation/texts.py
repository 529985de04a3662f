"""Measures and baselines for text. ROUGE rewards the blandest sentence, so it is never the only judge."""

import collections
from collections.abc import Sequence

import numpy as np

from p5_jax.answers.metrics import Outcomes, text_columns
from p5_jax.answers.text import EXPLANATION, QUOTABLE, SUMMARY, Quotes, names, stock_sentence
from p5_jax.data.explanations import words_of
from p5_jax.data.sentiment import NEGATIVE, POSITIVE, sentiment_of
from p5_jax.evaluation.eval_sets import EvalSet
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.sampling import RecordBatch


def graded_texts(builder: ExampleBuilder, study: EvalSet, answers: Sequence[str]) -> Outcomes:
    """BLEU and ROUGE, and for explanations and summaries the shares that metrics.SHARES names."""
    template, records = study.templates[0], study.records
    columns = text_columns(answers, builder.references(template, records))
    words = [words_of(answer) for answer in answers]
    if template.answer_field in QUOTABLE:
        said, rated = (
            np.array(list(map(sentiment_of, words))),
            builder.vocabulary.scale.sentiments(records.rating),
        )
        columns["agrees, low"] = np.where(rated == NEGATIVE, said == rated, np.nan)
        columns["agrees, high"] = np.where(rated == POSITIVE, said == rated, np.nan)
    if template.answer_field == EXPLANATION and "feature" in builder.data.columns:
        features = zip(words, builder.fields.texts("feature", records), strict=True)
        columns["feature match"] = np.array(
            [names(x, feature) if feature else np.nan for x, feature in features]
        )
    if template.answer_field == EXPLANATION and builder.evidence.exists:
        columns["grounded"] = grounded(builder, records.item, answers)
    return study.outcomes(**columns)


def grounded(builder: ExampleBuilder, items: np.ndarray, answers: Sequence[str]) -> np.ndarray:
    """Whether each names a feature that its item's training reviews judge; NaN where they judge none."""
    pairs = zip(map(words_of, answers), builder.evidence.sentences.judged(items), strict=True)
    return np.array(
        [any(names(words, x) for x in judged) if judged else np.nan for words, judged in pairs], float
    )


def text_baselines(
    source: ExampleBuilder, asked: ExampleBuilder, study: EvalSet, train: RecordBatch
) -> dict[str, list[str]]:
    """Each rule's answers. They are learnt from `source`, and `asked` is another only in a new domain."""
    template, records, found = study.templates[0], study.records, {}
    for usual, _ in collections.Counter(source.references(template, train)).most_common(1):
        found["most frequent answer"] = [usual] * len(records)
    shown = frozenset[str]().union(*(template.input_fields for template in study.templates))
    if all("review" in template.input_fields for template in study.templates):
        found["review's first sentence"] = Quotes.of(asked, shown, SUMMARY, records).written.texts
    if template.answer_field != EXPLANATION or not len(train):
        return found
    sentences = source.evidence.sentences
    if "feature" in shown:
        features = asked.fields.texts("feature", records)
        found['"The FEATURE is great"'] = [stock_sentence(feature, POSITIVE) for feature in features]
        numbers = sentences.feature_numbers(features)
        central = zip(sentences.most_central(sentences.feature, numbers), numbers, features, strict=True)
        found["feature's central sentence"] = [
            text if number >= 0 else stock_sentence(feature, POSITIVE) for text, number, feature in central
        ]
    if asked is source:
        found["item's central sentence"] = sentences.most_central(sentences.item, records.item)
        found["quoted evidence"] = Quotes.of(source, shown, EXPLANATION, records).written.texts
    return found
