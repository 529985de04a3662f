"""Any SeqIO task's examples, as a batch job's input."""

import hashlib
import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from p5_jax.answers.answerer import Answerer
from p5_jax.answers.kind import Line
from p5_jax.prompts import examples
from p5_jax.prompts.config import SIDES
from p5_jax.ragged import Ragged
from p5_jax.serving.inputs import JobInput
from p5_jax.serving.responses import SCORE_COLUMNS, score_targets
from p5_jax.tasks.registry import find_tasks

_TEXTS = {side: f"{side}_pretokenized" for side in SIDES}


def from_task(answerer: Answerer, name: str, module: str | None, scoring: bool, split: str) -> JobInput:
    """A split of a task, or of each task of a mixture in turn, in a fixed order. Lines are T5X's."""
    builder, vocabulary = answerer.builder, answerer.builder.vocabulary
    split = {"valid": "validation"}.get(split, split)
    lengths = {**builder.config.lengths, "inputs": builder.longest_prompt}
    tasks = find_tasks(builder, 0, name, module, split)
    datasets = [task.get_dataset(lengths, split, shuffle=False, seed=0) for task in tasks]

    def rows() -> Iterator[dict[str, Any]]:
        return itertools.chain.from_iterable(dataset.as_numpy_iterator() for dataset in datasets)

    def texts(row: dict[str, Any]) -> dict[str, str]:
        given = {side: row.get(key, b"").decode() for side, key in _TEXTS.items()}
        return {key: given[side] or vocabulary.decode(row[side].tolist()) for side, key in _TEXTS.items()}

    def blocks(start: int, stop: int, size: int) -> Iterator[list[Line]]:
        wanted = itertools.islice(rows(), start, stop)
        while block := list(itertools.islice(wanted, size)):
            names = [name for name in examples.features(vocabulary) if all(name in row for row in block)]
            given = {name: Ragged.from_lists([row[name] for row in block]) for name in names}
            targets = given.pop("targets")
            given = {name: feature for name, feature in given.items() if name not in examples.PREFIX_FEATURES}
            prompts = examples.encoder_features(vocabulary, given["inputs"]) | given
            if scoring:
                lines = score_targets(answerer, prompts, targets)
            else:
                lines = [{"prediction": text} for text in answerer.write(prompts)]
            yield [{"inputs": texts(row), **line} for row, line in zip(block, lines, strict=True)]

    digest, count = hashlib.sha256(), 0
    for row in rows():
        digest.update(row["inputs"].tobytes() + row["targets"].tobytes())
        count += 1
    columns = {"inputs": pa.struct(dict.fromkeys(_TEXTS.values(), pa.string()))}
    columns |= SCORE_COLUMNS if scoring else {"prediction": pa.string()}
    return JobInput(name, count, digest.hexdigest(), columns, blocks)
