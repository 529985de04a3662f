"""The SeqIO feed: packed batches from any registered task or mixture."""

import importlib
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import seqio
import tensorflow as tf

from p5_jax import keyed_random
from p5_jax.errors import P5Error, unknown
from p5_jax.feeds import packing
from p5_jax.feeds.feed import SLACK, Share, pack_chunk, row_shape, widths_of
from p5_jax.feeds.packing import Batch
from p5_jax.offline import hide_gpus
from p5_jax.prompts import examples
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.examples import Examples
from p5_jax.ragged import Ragged
from p5_jax.tasks.registry import register
from p5_jax.tasks.task import BLOCK, FamilyTask

_ROUND = 8192  # examples mixed and packed at a time
_WHOLE = seqio.ShardInfo(0, 1)


class SeqioFeed:
    """SeqIO makes the examples and sets the rates; mixing and packing happen in NumPy, which is far faster.

    Every round of examples gives the same number of rows, so a resumed run knows where each task had come
    to. Our tasks open there at once; another is read up to there. Each host takes a shard of every task.
    With `cache_dirs`, the tasks are read from SeqIO's offline cache.
    """

    def __init__(
        self,
        builder: ExampleBuilder,
        seed: int,
        name: str,
        module: str | None = None,
        cache_dirs: Sequence[str] | None = None,
    ) -> None:
        self._builder, self._seed, self._cached = builder, seed, cache_dirs is not None
        seqio.add_global_cache_dirs(cache_dirs or ())
        mixture = find_tasks(builder, seed, name, module)
        self._tasks = seqio.get_subtasks(mixture)
        self.tasks = [task.name for task in self._tasks]
        for task in self._tasks:
            if "train" not in task.splits:
                raise P5Error(f"The task {task.name} has no train split.")
            check_vocabulary(task, builder)
            if self._cached and task.supports_caching and not task.cache_dir:
                raise P5Error(
                    f"USE_CACHED_TASKS: no folder in --seqio_additional_cache_dirs holds {task.name}."
                )
            if task.requires_caching and not self._cached:
                raise P5Error(f"The task {task.name} can only be read from its cache. Set USE_CACHED_TASKS.")
        rates = np.array(
            [mixture.get_rate(task) if isinstance(mixture, seqio.Mixture) else 1.0 for task in self._tasks]
        )
        self._shares = rates / rates.sum()
        sample, lengths = next(self.rounds()), builder.config.lengths
        ours = all(isinstance(task, FamilyTask) for task in self._tasks)
        self.shape = row_shape(builder, sample) if ours else packing.fit_shape(sample, **lengths)
        packed = packing.pack(sample, self.shape)
        self._rows = math.ceil(len(packed["inputs"]) / SLACK)
        self.examples_per_row, self.widths = _ROUND / self._rows, widths_of(packed)

    def batches(self, rows: int, step: int = 0, share: Share | None = None) -> Iterator[Batch]:
        share = share or Share(np.arange(rows))
        rows = len(share.rows)
        first, skipped = divmod(step * rows, self._rows)
        left: list[Batch] = []
        for number, block in enumerate(self.rounds(first, seqio.ShardInfo(share.index, share.count)), first):
            generator = keyed_random.generator(self._seed, "rows", number, share.index)
            packed = packing.stack_rows([*left, pack_chunk(block, self.shape, self._rows, generator)])
            starts = range(skipped, len(packed["inputs"]) - rows + 1, rows)
            yield from (packing.take_rows(packed, slice(start, start + rows)) for start in starts)
            left, skipped = [packing.take_rows(packed, slice(skipped + len(starts) * rows, None))], 0

    def rounds(self, first: int = 0, shard: seqio.ShardInfo = _WHOLE) -> Iterator[Examples]:
        """Blocks of the mixture's examples, shuffled, from the block numbered `first` on."""
        mixer = keyed_random.generator(
            self._seed, "mix"
        )  # every shard has the same counts, so epochs keep step
        taken = mixer.multinomial(_ROUND, self._shares, first).sum(0).tolist()
        readers = [_Reader(self._blocks(task, n, shard)) for task, n in zip(self._tasks, taken, strict=True)]
        for number in itertools.count(first):
            counts = mixer.multinomial(_ROUND, self._shares)
            mixed = examples.stack(
                [reader.read(count) for reader, count in zip(readers, counts, strict=True)]
            )
            yield examples.take(
                mixed, keyed_random.generator(self._seed, "order", number).permutation(_ROUND)
            )

    def _blocks(self, task: seqio.Task, start: int, shard: seqio.ShardInfo) -> Iterator[Examples]:
        if isinstance(task, FamilyTask):
            yield from task.get_blocks(start, shard, self._cached)
            return
        dataset = task.get_dataset(
            self._builder.config.lengths,
            "train",
            use_cached=self._cached,
            seed=self._seed,
            shard_info=shard if shard.num_shards > 1 else None,
            num_epochs=None,
        ).skip(start)
        blocks = dataset.map(lambda x: (x["inputs"], x["targets"]))
        for sides in blocks.padded_batch(BLOCK, padding_values=-1).as_numpy_iterator():
            inputs, targets = (Ragged.from_matrix(side, side >= 0) for side in sides)
            yield {**examples.encoder_features(self._builder.vocabulary, inputs), "targets": targets}
        raise P5Error(f"The task {task.name} has no training examples, or fewer than there are hosts.")


def find_tasks(
    builder: ExampleBuilder, seed: int, name: str, module: str | None
) -> seqio.Task | seqio.Mixture:
    """Registers our tasks, imports the user's, and returns the one named."""
    hide_gpus(tf)
    register(builder, seed)
    if module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise P5Error(f"MIXTURE_OR_TASK_MODULE: {error}. Is it on PYTHONPATH?") from None
    if name not in (known := [*seqio.MixtureRegistry.names(), *seqio.TaskRegistry.names()]):
        raise unknown("task or mixture", name, known)
    return seqio.get_mixture_or_task(name)


def check_vocabulary(task: seqio.Task, builder: ExampleBuilder) -> None:
    tokenizer = builder.vocabulary.tokenizer
    for side in () if isinstance(task, FamilyTask) else ("inputs", "targets"):
        vocabulary = getattr(task.output_features.get(side), "vocabulary", None)
        pieces = list(range(tokenizer.pieces))
        if not (
            isinstance(vocabulary, seqio.SentencePieceVocabulary)
            and vocabulary.vocab_size >= tokenizer.pieces
            and vocabulary.tokenizer.id_to_piece(pieces) == tokenizer.spellings
        ):
            raise P5Error(
                f"The task {task.name} must have {side} in the model's own SentencePiece vocabulary."
            )


class _Reader:
    """Reads any number of examples from a stream of blocks."""

    def __init__(self, blocks: Iterator[Examples]) -> None:
        self._blocks = blocks
        self._waiting = next(blocks)

    def read(self, count: int) -> Examples:
        while len(self._waiting["inputs"]) < count:
            self._waiting = examples.stack([self._waiting, next(self._blocks)])
        read, self._waiting = (
            examples.take(self._waiting, part) for part in (slice(count), slice(count, None))
        )
        return read
