"""The direct feed: packed training batches with no TensorFlow."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from p5_jax import keyed_random
from p5_jax.feeds import packing
from p5_jax.feeds.packing import Batch, RowShape
from p5_jax.prompts import examples
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.examples import Examples

_CHUNK_ROWS = 1024
_MOST_LANES = 16
_SAMPLE = 4096
SLACK = 0.99  # a chunk takes this share of the examples that its rows hold on average


@dataclasses.dataclass(frozen=True)
class Share:
    """One host's part of every batch."""

    rows: np.ndarray  # their places in the batch, in order
    index: int = 0  # which of the batch's `count` parts it is
    count: int = 1


class ExampleStream:
    """The endless mixture of a builder's families, open at any place.

    Each family goes through its records in a fresh order every epoch.
    """

    def __init__(self, builder: ExampleBuilder, seed: int) -> None:
        self.builder, self.seed = builder, seed
        rates = builder.mixture.rates
        self.shares = {family: rate / sum(rates.values()) for family, rate in rates.items()}
        self._order = lru_cache(2 * len(rates))(self._permutation)

    def between(self, start: int, stop: int) -> Examples:
        """About stop - start examples, shuffled. Ranges that meet neither skip nor repeat a record."""
        blocks = []
        for family, share in self.shares.items():
            size = len(self.builder.mixture.records(family, "train"))
            epochs, places = np.divmod(np.arange(math.ceil(start * share), math.ceil(stop * share)), size)
            if len(places):
                records = np.concatenate(
                    [self._order(family, e)[places[epochs == e]] for e in np.unique(epochs)]
                )
                blocks.append(self.builder.fill(family, records, self.seed, epochs).examples)
        mixed = examples.stack(blocks)
        return examples.take(
            mixed, keyed_random.generator(self.seed, "mix", start).permutation(len(mixed["inputs"]))
        )

    def _permutation(self, family: str, epoch: int) -> np.ndarray:
        size = len(self.builder.mixture.records(family, "train"))
        return keyed_random.generator(self.seed, "order", family, epoch).permutation(size)


def row_shape(builder: ExampleBuilder, sample: Examples) -> RowShape:
    """The shape that suits a builder's own examples.

    Attention costs the square of a row's length, so a row is no longer than the longest prompt needs, or
    than four usual ones.
    """
    inputs, targets = (
        max(builder.longest(template, side) for template in builder.mixture.trained.values())
        for side in ("inputs", "targets")
    )
    wanted = -(-max(inputs, 4 * int(sample["inputs"].lengths.mean())) // 32) * 32
    return packing.fit_shape(sample, min(wanted, builder.config.lengths["inputs"]), targets)


def pack_chunk(block: Examples, shape: RowShape, rows: int, generator: np.random.Generator) -> Batch:
    """Exactly `rows` rows, so that a step's place in the stream is known without packing what came before."""
    packed = packing.pack(block, shape, rows)
    return packing.take_rows(packed, generator.permutation(len(packed["inputs"]))[:rows])


def widths_of(batch: Batch) -> dict[str, int]:
    return {name: x.shape[1] for name, x in batch.items()}


class DirectFeed:
    """A batch depends only on the seed and the step.

    Its rows come from fixed lanes, and a lane's rows from chunks that are packed one at a time. A chunk
    takes a little fewer examples than its rows hold on average; if they overflow it, a few at random
    wait for the next epoch. A host fills only the lanes that its rows come from.
    """

    def __init__(self, builder: ExampleBuilder, seed: int) -> None:
        self.stream = ExampleStream(builder, seed)
        sample = self.stream.between(0, _SAMPLE)
        self.shape = row_shape(builder, sample)
        packed = packing.pack(sample, self.shape)
        self.examples_per_row, self.widths = SLACK * _SAMPLE / len(packed["inputs"]), widths_of(packed)
        self._chunks = [lru_cache(1)(self._pack_chunk) for _ in range(_MOST_LANES)]  # each lane's latest

    def batches(self, rows: int, step: int = 0, share: Share | None = None) -> Iterator[Batch]:
        return (self.batch(rows, number, share) for number in itertools.count(step))

    def batch(self, rows: int, step: int, share: Share | None = None) -> Batch:
        lanes = math.gcd(rows, _MOST_LANES)
        lane, offset = np.divmod(share.rows if share else np.arange(rows), rows // lanes)
        chunks, places = np.divmod(step * (rows // lanes) + offset, _CHUNK_ROWS)
        numbers = chunks * lanes + lane
        breaks = np.flatnonzero((np.diff(numbers) != 0) | (np.diff(places) != 1)) + 1
        return packing.stack_rows(
            [
                packing.take_rows(self._chunks[lane[a]](int(numbers[a])), slice(places[a], places[a] + b - a))
                for a, b in itertools.pairwise([0, *breaks, len(places)])
            ]
        )

    def _pack_chunk(self, number: int) -> Batch:
        size = int(self.examples_per_row * _CHUNK_ROWS)
        block = self.stream.between(number * size, (number + 1) * size)
        return pack_chunk(
            block, self.shape, _CHUNK_ROWS, keyed_random.generator(self.stream.seed, "rows", number)
        )
