"""Any SeqIO task's examples, for the batch job."""

import hashlib
import itertools
from collections.abc import Iterator
from typing import Any

import seqio

from p5_jax.errors import P5Error
from p5_jax.prompts import examples
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.examples import FEATURES, Examples
from p5_jax.ragged import Ragged
from p5_jax.tasks.feed import check_vocabulary, find_tasks


class TaskExamples:
    """A split of a task, or of each task of a mixture in turn, in a fixed order."""

    def __init__(self, builder: ExampleBuilder, name: str, module: str | None, split: str) -> None:
        self._builder, split = builder, {"valid": "validation"}.get(split, split)
        tasks = seqio.get_subtasks(find_tasks(builder, 0, name, module))
        lengths = {**builder.config.lengths, "inputs": builder.longest_prompt}
        for task in tasks:
            check_vocabulary(task, builder)
            if split not in task.splits:
                raise P5Error(f"The task {task.name} has no {split} split, only {', '.join(task.splits)}.")
        self._datasets = [task.get_dataset(lengths, split, shuffle=False, seed=0) for task in tasks]
        digest, self.size = hashlib.sha256(), 0
        for row in self._rows():
            digest.update(row["inputs"].tobytes() + row["targets"].tobytes())
            self.size += 1
        self.digest = digest.hexdigest()

    def _rows(self) -> Iterator[dict[str, Any]]:
        return itertools.chain.from_iterable(dataset.as_numpy_iterator() for dataset in self._datasets)

    def blocks(self, start: int, stop: int, size: int) -> Iterator[tuple[Examples, list[dict[str, str]]]]:
        """The examples from `start` to `stop`, each with its texts."""
        rows, vocabulary = itertools.islice(self._rows(), start, stop), self._builder.vocabulary
        while block := list(itertools.islice(rows, size)):
            found = {
                n: Ragged.from_lists([row[n] for row in block])
                for n in FEATURES
                if all(n in row for row in block)
            }
            texts = [
                {
                    f"{side}_pretokenized": row.get(f"{side}_pretokenized", b"").decode()
                    or vocabulary.decode(row[side].tolist())
                    for side in ("inputs", "targets")
                }
                for row in block
            ]
            yield examples.encoder_features(vocabulary, found["inputs"]) | found, texts
