"""A choice between two words: yes or no, like or dislike."""

from typing import ClassVar

import numpy as np
import pyarrow as pa

from p5_jax.answers.answerer import Answerer
from p5_jax.answers.baselines import Baselines
from p5_jax.answers.kind import Answers, Kind, Line, Query
from p5_jax.answers.metrics import Columns
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.vocabulary import CHOICES


class Choice(Kind[np.ndarray]):
    """A prediction is the log-odds of yes, or of like."""

    fields, label, title, metric = tuple(CHOICES), "choice", "two-way choice", "accuracy"
    columns: ClassVar = {"prediction": pa.string(), "probability": pa.float64()}

    @property
    def subject(self) -> str:
        return "like or dislike" if self.field == "liked" else "is the rating right"

    def answer(self, answerer: Answerer, query: Query) -> list[Answers[np.ndarray]]:
        odds = log_odds(answerer, self.prompts(query), self.field)
        return [Answers(odds, odds)]

    def lines(self, predictions: np.ndarray) -> list[Line]:
        words, chances = CHOICES[self.field], 1 / (1 + np.exp(-np.abs(predictions.astype(float))))
        pairs = zip((predictions > 0).tolist(), chances.tolist(), strict=True)
        return [{"prediction": words[is_yes], "probability": round(chance, 4)} for is_yes, chance in pairs]

    def grade(self, records: RecordBatch, predictions: np.ndarray) -> Columns:
        scale = self.builder.vocabulary.scale
        truth = scale.liked(records.rating) if self.field == "liked" else records.truth
        return {"correct": np.where(truth, predictions > 0, predictions < 0)}

    def baselines(self, rules: Baselines, records: RecordBatch) -> dict[str, list[np.ndarray]]:
        yes, liked = np.ones(len(records)), self.builder.vocabulary.scale.liked
        systems = {f"always {CHOICES[self.field][True]}": [yes]}
        if self.field == "liked":
            if liked(rules.data.rating[rules.rows(self.template)]).mean() < 0.5:
                systems["always dislike"] = [-yes]
            if rules.own_user is not None:
                means = rules.user_means(self.template, records.user)
                systems["user's mean"] = [np.where(liked(means), 1, -1)]
        return systems


def log_odds(answerer: Answerer, prompts: Examples, field: str) -> np.ndarray:
    return np.diff(answerer.predictor.distribution(prompts, answerer.trie(field)))[:, 0]
