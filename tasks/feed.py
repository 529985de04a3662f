"""The SeqIO feed: packed batches from any registered task or mixture."""

import importlib
import itertools
from collections.abc import Iterator

import numpy as np
import seqio

from p5_jax.errors import P5Error, unknown
from p5_jax.prompts import draws, examples, packing
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.feed import row_shape
from p5_jax.prompts.fill import Prompter
from p5_jax.prompts.packing import Batch
from p5_jax.prompts.ragged import Ragged
from p5_jax.tasks.registry import register
from p5_jax.tasks.task import BLOCK, FamilyTask

_ROUND = 8192  # examples mixed and packed at a time


class SeqioFeed:
    """SeqIO makes the examples and sets the rates; mixing and packing happen in NumPy, which is far faster.

    The stream follows from the seed, so a resumed run replays it up to its step.
    """

    def __init__(self, prompter: Prompter, seed: int, name: str, module: str | None = None) -> None:
        self._prompter, self._seed = prompter, seed
        mixture = find_tasks(prompter, seed, name, module)
        self._tasks = seqio.get_subtasks(mixture)
        for task in self._tasks:
            if "train" not in task.splits:
                raise P5Error(f"The task {task.name} has no train split.")
            check_vocabulary(task, prompter)
        rates = np.array(
            [mixture.get_rate(task) if isinstance(mixture, seqio.Mixture) else 1.0 for task in self._tasks]
        )
        self._shares = rates / rates.sum()
        sample, lengths = next(self.rounds()), prompter.config.lengths
        ours = all(isinstance(task, FamilyTask) for task in self._tasks)
        self.shape = row_shape(prompter, sample) if ours else packing.fit_shape(sample, **lengths)
        self.examples_per_row = _ROUND / len(packing.pack(sample, self.shape)["inputs"])

    def batches(self, rows: int, step: int = 0) -> Iterator[Batch]:
        return itertools.islice(self._batches(rows), step, None)

    def rounds(self) -> Iterator[Examples]:
        """Blocks of the mixture's examples, shuffled."""
        readers = [_Reader(self._blocks(task)) for task in self._tasks]
        generator = draws.generator(self._seed, "mix")
        while True:
            counts = generator.multinomial(_ROUND, self._shares)
            mixed = examples.stack(
                [reader.read(count) for reader, count in zip(readers, counts, strict=True)]
            )
            yield examples.take(mixed, generator.permutation(_ROUND))

    def _batches(self, rows: int) -> Iterator[Batch]:
        left: list[Batch] = []
        for block in self.rounds():
            packed = packing.stack_rows([*left, packing.pack(block, self.shape)])
            whole = len(packed["inputs"]) // rows * rows
            yield from (
                packing.take_rows(packed, slice(start, start + rows)) for start in range(0, whole, rows)
            )
            left = [packing.take_rows(packed, slice(whole, None))]

    def _blocks(self, task: seqio.Task) -> Iterator[Examples]:
        if isinstance(task, FamilyTask):
            for block in task.get_blocks(self._seed).as_numpy_iterator():
                yield {name: Ragged.of(*pair) for name, pair in block.items()}
            return
        dataset = task.get_dataset(self._prompter.config.lengths, "train", seed=self._seed, num_epochs=None)
        blocks = dataset.map(lambda x: (x["inputs"], x["targets"]))
        for sides in blocks.padded_batch(BLOCK, padding_values=-1).as_numpy_iterator():
            inputs, targets = (Ragged.from_matrix(side, side >= 0) for side in sides)
            yield {**examples.encoder_features(self._prompter.lexicon, inputs), "targets": targets}


def find_tasks(prompter: Prompter, seed: int, name: str, module: str | None) -> seqio.Task | seqio.Mixture:
    """Registers our tasks, imports the user's, and returns the one named."""
    register(prompter, seed)
    if module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise P5Error(f"MIXTURE_OR_TASK_MODULE: {error}. Is it on PYTHONPATH?") from None
    if name not in (known := [*seqio.MixtureRegistry.names(), *seqio.TaskRegistry.names()]):
        raise unknown("task or mixture", name, known)
    return seqio.get_mixture_or_task(name)


def check_vocabulary(task: seqio.Task, prompter: Prompter) -> None:
    tokenizer = prompter.lexicon.tokenizer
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
