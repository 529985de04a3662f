"""Baselines on the same records as the model. Each learns from training rows and is tuned on validation."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from p5_jax.answers.metrics import Outcomes, rating_errors
from p5_jax.evaluation.eval_sets import EvalSet, Kind, true_choices
from p5_jax.evaluation.rankers import Rankers
from p5_jax.evaluation.texts import graded_texts, text_baselines
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.templates import Template
from p5_jax.prompts.vocabulary import CHOICES

_PENALTIES = (0.3, 0.5, 1, 2, 3, 5, 10, 20, 50)
_MOST_TEXTS = 200_000  # training rows that a text baseline reads


class Baselines:
    def __init__(
        self, builder: ExampleBuilder, asked: ExampleBuilder | None = None, own_user: np.ndarray | None = None
    ) -> None:
        """For a study in another domain, `asked` is that domain and `own_user` maps its users onto ours."""
        self.builder, self.data = builder, builder.data
        self._asked, self._own_user = asked or builder, own_user
        self._rankers = Rankers(builder.sampler)

    def grade(self, study: EvalSet) -> dict[str, list[Outcomes]]:
        """Each baseline's outcomes, for each of the study's variants."""
        if study.kind is Kind.RATING:
            levels = self.builder.vocabulary.scale.levels
            errors = {
                name: rating_errors(x, study.records.rating, levels)
                for name, x in self._ratings(study).items()
            }
            return {name: [study.outcomes(error=error)] for name, error in errors.items()}
        if study.kind is Kind.CHOICE:
            truth = true_choices(self._asked, study)
            return {
                name: [study.outcomes(correct=truth == answer)]
                for name, answer in self._choices(study).items()
            }
        if study.kind is Kind.TEXT:
            train = self.builder.sampler.plain(self._rows(study.templates[0], "train")[:_MOST_TEXTS])
            answers = text_baselines(self.builder, self._asked, study, train)
            return {name: [graded_texts(self._asked, study, x)] for name, x in answers.items()}
        return self._rankers.grade(study)

    def _rows(self, template: Template, split: str) -> np.ndarray:
        rows = self.data.rows(split)
        return rows[self.builder.mixture.fills(template, rows, split)]

    def _ratings(self, study: EvalSet) -> dict[str, np.ndarray]:
        data, template, records = self.data, study.templates[0], study.records
        train = self._rows(template, "train")
        found = {"mean": np.full(len(records), data.rating[train].mean())}
        if self._own_user is not None:
            return found | {"user's mean": self._user_means(template, records.user)}

        def one_hot(rows: np.ndarray) -> sp.csr_array:
            columns = np.column_stack([data.user[rows], data.num_users + data.item[rows]]).ravel()
            places = np.arange(len(rows), dtype=np.int32).repeat(2), columns
            return sp.csr_array((np.ones(len(columns)), places), (len(rows), data.num_users + data.num_items))

        found["user and item biases"] = self._ridge(one_hot, train, study)
        if "review" in template.fields:
            from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

            reviews, train = data.column("review"), train[:_MOST_TEXTS]
            words = TfidfVectorizer(
                token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True, max_features=100_000
            ).fit(reviews.take(train).to_pylist())
            found["ridge on TF-IDF"] = self._ridge(
                lambda rows: words.transform(reviews.take(rows).to_pylist()), train, study
            )
        return found

    def _ridge(
        self, features: Callable[[np.ndarray], sp.csr_array], train: np.ndarray, study: EvalSet
    ) -> np.ndarray:
        from sklearn.linear_model import Ridge

        rating, levels = self.data.rating, self.builder.vocabulary.scale.levels
        inputs, valid = features(train), self._rows(study.templates[0], "valid")
        models = [Ridge(penalty).fit(inputs, rating[train]) for penalty in _PENALTIES]
        best = models[len(models) // 2]
        if len(valid):
            held_out = features(valid)
            best = min(models, key=lambda model: np.square(model.predict(held_out) - rating[valid]).sum())
        return np.clip(best.predict(features(study.records.row)), levels[0], levels[-1])

    def _user_means(self, template: Template, users: np.ndarray) -> np.ndarray:
        assert self._own_user is not None
        data, train = self.data, self._rows(template, "train")
        sums, counts = (np.bincount(data.user[train], x, data.num_users) for x in (data.rating[train], None))
        return np.where(counts > 0, sums / np.maximum(counts, 1), data.rating[train].mean())[
            self._own_user[users]
        ]

    def _choices(self, study: EvalSet) -> dict[str, np.ndarray | bool]:
        template, scale = study.templates[0], self.builder.vocabulary.scale
        if template.answer_field != "liked":
            return {"always yes": True}
        usual = bool(scale.liked(self.data.rating[self._rows(template, "train")]).mean() >= 0.5)
        found: dict[str, np.ndarray | bool] = {
            "always like": True,
            f"always {CHOICES['liked'][usual]}": usual,
        }
        if self._own_user is not None:
            found["user's mean"] = scale.liked(self._user_means(template, study.records.user))
        return found
