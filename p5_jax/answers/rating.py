"""A rating, as the expected value over the scale."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from p5_jax.answers.answerer import Answerer
from p5_jax.answers.baselines import MOST_TEXTS, Baselines
from p5_jax.answers.calibration import RATING
from p5_jax.answers.kind import SAMPLES, Answers, Kind, Line, Query
from p5_jax.answers.metrics import Columns, as_number, rating_errors
from p5_jax.answers.prior import RatingTerms
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.templates import ITEM_FIELDS, TEXT_FIELDS

_Features = Callable[[np.ndarray], sp.csr_array]  # of rows
_WORDS_AND_PAIRS = {"token_pattern": r"\w+|[^\w\s]", "ngram_range": (1, 2)}
_PENALTIES = (0.3, 0.5, 1, 2, 3, 5, 10, 20, 50)


class Rating(Kind[np.ndarray]):
    """The prior corrects a user's rating of an item, where the prompt has no text of theirs to go by."""

    fields, label, title, metric = ("rating", "noisy_rating"), "rating", "rating", "RMSE"
    columns: ClassVar = {"prediction": pa.float64()}

    @property
    def subject(self) -> str:
        return "rating from a review" if "review" in self.template.fields else self.title

    @property
    def takes_prior(self) -> bool:
        shown = self.template.input_fields
        names_both = not shown.isdisjoint(("user", "name")) and not shown.isdisjoint(ITEM_FIELDS)
        return names_both and shown.isdisjoint(TEXT_FIELDS)

    def answer(self, answerer: Answerer, query: Query) -> list[Answers[np.ndarray]]:
        records, scale = query.records, self.builder.vocabulary.scale
        biases, trie = self.builder.fields.rating_biases, answerer.trie(self.field)
        values, _ = scale.answers(self.builder.fields.is_noisy(self.field))
        alone = np.exp(answerer.predictor.distribution(self.prompts(query), trie)) @ values
        if not (self.takes_prior and (weights := answerer.prior(RATING))):
            return [Answers(alone, alone)]
        counted = biases.deviation * biases.terms(self.builder.data, records.user, records.item, records.row)
        columns = [np.ones(len(alone)), alone - biases.mean, counted]
        terms = RatingTerms(alone, np.column_stack(columns), scale.levels)
        return [Answers(alone, terms.predictions(terms.scores(weights)), "prior", RATING, terms)]

    def lines(self, predictions: np.ndarray) -> list[Line]:
        return [{"prediction": rating} for rating in predictions.round(4).tolist()]

    def samples(self, predictions: np.ndarray) -> list[str]:
        return [f"{rating:.2f}" for rating in predictions[:SAMPLES]]

    def grade(self, records: RecordBatch, predictions: np.ndarray) -> Columns:
        return {"error": rating_errors(predictions, records.rating, self.builder.vocabulary.scale.levels)}

    def grade_text(self, answers: Sequence[str], targets: Sequence[str]) -> Columns:
        ratings, levels = np.array(list(map(as_number, answers))), self.builder.vocabulary.scale.levels
        return {"error": rating_errors(ratings, np.array(targets, float), levels)}

    def baselines(self, rules: Baselines, records: RecordBatch) -> dict[str, list[np.ndarray]]:
        data, train = rules.data, rules.rows(self.template)
        systems = {"mean": [np.full(len(records), data.rating[train].mean())]}
        if rules.own_user is not None:
            return systems | {"user's mean": [rules.user_means(self.template, records.user)]}

        def one_hot(rows: np.ndarray) -> sp.csr_array:
            columns = np.column_stack([data.user[rows], data.num_users + data.item[rows]]).ravel()
            places = np.arange(len(rows), dtype=np.int32).repeat(2), columns
            return sp.csr_array((np.ones(len(columns)), places), (len(rows), data.num_users + data.num_items))

        systems["user and item biases"] = [self._ridge(rules, one_hot, train, records.row)]
        if "review" in self.template.fields:
            from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

            reviews, train = data.column("review"), train[:MOST_TEXTS]
            vectorizer = TfidfVectorizer(**_WORDS_AND_PAIRS, sublinear_tf=True, max_features=100_000)
            words = vectorizer.fit(reviews.take(train).to_pylist()).transform
            tfidf = self._ridge(rules, lambda x: words(reviews.take(x).to_pylist()), train, records.row)
            systems["ridge on TF-IDF"] = [tfidf]
        return systems

    def _ridge(
        self, rules: Baselines, features: _Features, train: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        from sklearn.linear_model import Ridge

        rating, levels = rules.data.rating, self.builder.vocabulary.scale.levels
        inputs, valid = features(train), rules.rows(self.template, "valid")
        models = [Ridge(penalty).fit(inputs, rating[train]) for penalty in _PENALTIES]
        best = models[len(models) // 2]
        if len(valid):
            held_out = features(valid)
            best = min(models, key=lambda model: np.square(model.predict(held_out) - rating[valid]).sum())
        return np.clip(best.predict(features(rows)), levels[0], levels[-1])
