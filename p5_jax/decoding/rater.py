"""The prior for ratings: the model's expected rating, corrected by a few fitted weights."""

import dataclasses

import numpy as np

from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.templates import ITEM_FIELDS, TEXT_FIELDS, Answer, Template

RATING = "rating"
RATING_TERMS = ("offset", "model", "user", "item", "lately")
_PULL = 1.0  # towards the model alone


def takes_prior(template: Template) -> bool:
    """Whether it asks for a user's rating of an item, with no text of theirs to go by."""
    fields = template.input_fields
    named = fields & {"user", "name"} and fields.intersection(ITEM_FIELDS)
    return template.answer is Answer.RATING and bool(named) and fields.isdisjoint(TEXT_FIELDS)


@dataclasses.dataclass(frozen=True)
class Rated:
    alone: np.ndarray  # by the model
    features: np.ndarray  # [records, RATING_TERMS]
    ends: tuple[float, float]  # of the scale

    @staticmethod
    def of(builder: ExampleBuilder, alone: np.ndarray, records: RecordBatch) -> "Rated":
        prior, levels = builder.fields.rating_prior, builder.vocabulary.scale.levels
        terms = prior.deviation * prior.terms(builder.data, records.user, records.item, records.row)
        return Rated(
            alone, np.column_stack([np.ones(len(alone)), alone - prior.mean, terms]), (levels[0], levels[-1])
        )

    def take(self, index: np.ndarray) -> "Rated":
        return Rated(self.alone[index], self.features[index], self.ends)

    def scores(self, weights: np.ndarray) -> np.ndarray:
        return np.clip(self.alone + self.features @ weights, *self.ends)

    def fit(self, ratings: np.ndarray) -> np.ndarray:
        """Ridge regression on what the model got wrong."""
        x = self.features
        return np.linalg.solve(x.T @ x + _PULL * np.eye(x.shape[1]), x.T @ (ratings - self.alone))
