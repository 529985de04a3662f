"""Where a feed's examples come from."""

from functools import lru_cache
from typing import Protocol

import numpy as np

from p5_jax import keyed_random
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.examples import Examples


class Source(Protocol):
    """An endless stream of training examples: one of our families, or any SeqIO task."""

    def between(self, start: int, stop: int) -> Examples: ...


class FamilySource:
    """A family's records, in a fresh order and filled afresh in every epoch. It opens at any place."""

    def __init__(self, builder: ExampleBuilder, family: str, seed: int) -> None:
        self._builder, self._family, self._seed = builder, family, seed
        self._size = size = len(builder.mixture.records(family, "train"))
        self._order = lru_cache(2)(
            lambda epoch: keyed_random.generator(seed, "order", family, epoch).permutation(size)
        )

    def between(self, start: int, stop: int) -> Examples:
        epochs, places = np.divmod(np.arange(start, stop), self._size)
        numbers = np.concatenate([self._order(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs)])
        return self._builder.fill(self._family, numbers, self._seed, epochs).examples


def family_sources(builder: ExampleBuilder, seed: int) -> dict[Source, float]:
    """Each trained family, with its rate."""
    return {FamilySource(builder, family, seed): rate for family, rate in builder.mixture.rates.items()}
