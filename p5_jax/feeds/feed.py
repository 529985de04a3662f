"""Mixes sources of examples, and packs them into training batches."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np

from p5_jax import keyed_random
from p5_jax.feeds import packing
from p5_jax.feeds.packing import Batch
from p5_jax.feeds.sources import FamilySource, Source, family_sources
from p5_jax.prompts import examples
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.config import SIDES, Side
from p5_jax.prompts.examples import Examples

_CHUNK_ROWS = 1024
_MOST_LANES = 16
_SAMPLE = 4096
_SLACK = 0.99  # a chunk takes this share of the examples that its rows hold on average


@dataclasses.dataclass(frozen=True)
class HostShare:
    """One host's part of every batch."""

    rows: np.ndarray  # their places in the batch, in order
    count: int = 1  # of distinct parts


class Feed:
    """Training batches from sources at their rates. A batch depends only on the seed and the step.

    Its rows come from fixed lanes, and a lane's rows from chunks that are packed one at a time. A chunk
    takes a little fewer examples than its rows hold on average; if they overflow it, a few at random
    wait for the next epoch. A host fills only the lanes that its rows come from.
    """

    def __init__(
        self, builder: ExampleBuilder, seed: int, sources: Mapping[Source, float] | None = None
    ) -> None:
        """By default, the sources are the builder's trained families."""
        sources = sources or family_sources(builder, seed)
        self._seed = seed
        self._shares = {source: rate / sum(sources.values()) for source, rate in sources.items()}
        sample, lengths = self.examples(0, _SAMPLE), builder.config.lengths
        if all(isinstance(source, FamilySource) for source in sources):
            lengths = _tight_lengths(builder, sample)
        self.shape = packing.fit_shape(sample, *_with_windows(builder, lengths))
        packed = packing.pack(sample, self.shape)
        self.examples_per_row = _SLACK * _SAMPLE / len(packed["inputs"])
        self.widths = {name: x.shape[1] for name, x in packed.items()}
        self._chunks = [lru_cache(1)(self._pack_chunk) for _ in range(_MOST_LANES)]  # each lane's latest

    def examples(self, start: int, stop: int) -> Examples:
        """About stop - start examples, shuffled. Ranges that meet neither skip nor repeat one."""
        ranges = {source: (math.ceil(start * x), math.ceil(stop * x)) for source, x in self._shares.items()}
        mixed = examples.stack([source.between(a, b) for source, (a, b) in ranges.items() if a < b])
        order = keyed_random.generator(self._seed, "mix", start).permutation(len(mixed["inputs"]))
        return examples.take(mixed, order)

    def batches(self, rows: int, step: int = 0, share: HostShare | None = None) -> Iterator[Batch]:
        return (self.batch(rows, number, share) for number in itertools.count(step))

    def batch(self, rows: int, step: int, share: HostShare | None = None) -> Batch:
        lanes = math.gcd(rows, _MOST_LANES)
        lane, offset = np.divmod(share.rows if share else np.arange(rows), rows // lanes)
        chunks, places = np.divmod(step * (rows // lanes) + offset, _CHUNK_ROWS)
        numbers = chunks * lanes + lane
        breaks = np.flatnonzero((np.diff(numbers) != 0) | (np.diff(places) != 1)) + 1
        parts = []
        for start, stop in itertools.pairwise([0, *breaks, len(places)]):
            chunk = self._chunks[lane[start]](int(numbers[start]))
            parts.append(packing.take_rows(chunk, slice(places[start], places[stop - 1] + 1)))
        return packing.stack_rows(parts)

    def _pack_chunk(self, number: int) -> Batch:
        size = int(self.examples_per_row * _CHUNK_ROWS)
        block = self.examples(number * size, (number + 1) * size)
        generator = keyed_random.generator(self._seed, "rows", number)
        return packing.pack_exactly(block, self.shape, _CHUNK_ROWS, generator)


def _tight_lengths(builder: ExampleBuilder, sample: Examples) -> dict[Side, int]:
    """Attention costs the square of a row's length, so a row holds the longest prompt or four usual ones."""
    templates = builder.mixture.trained.values()
    inputs, targets = (max(builder.longest(template, side) for template in templates) for side in SIDES)
    wanted = -(-max(inputs, 4 * int(sample["inputs"].lengths.mean())) // 32) * 32
    return {"inputs": min(wanted, builder.config.lengths["inputs"]), "targets": targets}


def _with_windows(builder: ExampleBuilder, lengths: Mapping[Side, int]) -> tuple[int, int, int]:
    """A row's inputs, targets and prefixes, which must take the longest window of a history."""
    mixture = builder.mixture
    inputs = max(builder.longest(template, "inputs") for template in mixture.trained.values())
    windows = filter(None, (mixture.windows(family, "train") for family in mixture.rates))
    prefixes = max((int(rows.lengths.max()) - 1 for rows in windows), default=0)
    return (
        lengths["inputs"] if inputs <= lengths["inputs"] else -(-inputs // 8) * 8,
        lengths["targets"],
        prefixes,
    )
