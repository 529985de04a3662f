"""The rating scale, as the training ratings show it."""

import dataclasses

import numpy as np

from p5_jax import keyed_random
from p5_jax.errors import P5Error

_MOST_LEVELS = 21
_NOISY_LEVELS = 41  # 1.0, 1.1 ... 5.0 on the paper's scale


@dataclasses.dataclass(frozen=True)
class Scale:
    """The ratings that a run knows."""

    levels: tuple[float, ...]  # rising; empty where the data has no ratings

    @staticmethod
    def of(ratings: np.ndarray) -> "Scale":
        levels = np.unique(ratings[~np.isnan(ratings)])
        if len(levels) > _MOST_LEVELS:
            levels = np.linspace(levels[0], levels[-1], _MOST_LEVELS)
        return Scale(tuple(levels.tolist()))

    def check(self, rating: float) -> None:
        low, high = self.levels[0], self.levels[-1]
        if not low <= rating <= high:
            raise P5Error(f"The rating {rating:g} is off the scale, {low:g} to {high:g}.")

    def liked(self, ratings: np.ndarray) -> np.ndarray:
        """At least three quarters of the way up the scale: 4 of 1 to 5."""
        return ratings >= 0.25 * self.levels[0] + 0.75 * self.levels[-1]

    def sentiments(self, ratings: np.ndarray) -> np.ndarray:
        """1 above the middle of the scale, -1 below it, and 0 on it or where there is no rating."""
        middle = (self.levels[0] + self.levels[-1]) / 2 if self.levels else np.nan
        return np.nan_to_num(np.sign(ratings - middle)).astype(int)

    def answers(self, noisy: bool = False) -> tuple[np.ndarray, list[str]]:
        """The ratings that a model may answer, and how each is spelt."""
        if not noisy:
            return np.array(self.levels), [f"{level:.10g}" for level in self.levels]
        grid = np.unique(np.linspace(self.levels[0], self.levels[-1], _NOISY_LEVELS).round(6))
        return grid, [repr(value) for value in grid.tolist()]

    def nearest(self, ratings: np.ndarray, noisy: bool = False) -> np.ndarray:
        """Each rating's place among the answers."""
        values, _ = self.answers(noisy)
        return np.searchsorted((values[1:] + values[:-1]) / 2, ratings)

    def with_noise(self, ratings: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """The paper's Gaussian noise, stretched from 1 to 5 onto this scale."""
        low, high = self.levels[0], self.levels[-1]
        ends = [ratings <= low, ratings >= high]
        shift, spread = np.select(ends, [0.2, -0.25], -0.05), np.select(ends, [0.1, 0.125], 0.225)
        return ratings + (shift + spread * keyed_random.normal(keys, "noise")) * (high - low) / 4
