"""What the baselines share. Each learns from training rows, and is tuned on validation."""

import numpy as np

from p5_jax.answers.ranking_baselines import RankingBaselines
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.templates import Template

MOST_TEXTS = 200_000  # training rows that a text baseline reads


class Baselines:
    """The data that baselines learn from. `own_user` maps the users of another domain to its own."""

    def __init__(self, builder: ExampleBuilder, own_user: np.ndarray | None = None) -> None:
        self.builder, self.data, self.own_user = builder, builder.data, own_user
        self.ranking = RankingBaselines(builder.sampler)

    def rows(self, template: Template, split: str = "train") -> np.ndarray:
        rows = self.data.rows(split)
        return rows[self.builder.mixture.fills(template, rows, split)]

    def user_means(self, template: Template, users: np.ndarray) -> np.ndarray:
        """The mean training ratings of another domain's users."""
        assert self.own_user is not None
        data, train = self.data, self.rows(template)
        sums, counts = (np.bincount(data.user[train], x, data.num_users) for x in (data.rating[train], None))
        means = np.where(counts > 0, sums / np.maximum(counts, 1), data.rating[train].mean())
        return means[self.own_user[users]]
