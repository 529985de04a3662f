"""A family of prompts as a SeqIO task.

The source yields record numbers. The preprocessor fills them a block at a time, afresh in each epoch.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from p5_jax.prompts.examples import FEATURES
from p5_jax.prompts.fill import Prompter
from p5_jax.prompts.plan import task_name
from p5_jax.tasks import metrics

BLOCK = 2048
_SPLITS = {"train": "train", "validation": "valid", "test": "test"}  # SeqIO's names -> ours
_TEXTS = ("prompt_id", "answer", "inputs_pretokenized", "targets_pretokenized")


class RecordSource(seqio.DataSource):
    def __init__(self, sizes: Mapping[str, int]) -> None:
        super().__init__(splits=list(sizes), num_input_examples=sizes)

    @property
    def supports_arbitrary_sharding(self) -> bool:
        return True

    def list_shards(self, split: str) -> Sequence[str]:
        return [split]

    def get_dataset(
        self,
        split: str = "train",
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        **_: Any,
    ) -> tf.data.Dataset:
        """Each record comes with its split and its shard's size, so that a preprocessor can count epochs."""
        if split not in self.splits:
            raise ValueError(f"This task has no split {split!r}, only {', '.join(self.splits)}.")
        index, shards = (shard_info.index, shard_info.num_shards) if shard_info else (0, 1)
        size = len(range(index, self.num_input_examples(split), shards))
        records = tf.data.Dataset.range(index, self.num_input_examples(split), shards)
        if shuffle:
            records = records.shuffle(max(size, 1), seed)
        constants = {"split": list(_SPLITS).index(split), "shard_size": size}
        repeated = {name: tf.data.Dataset.from_tensors(np.int64(x)).repeat() for name, x in constants.items()}
        return tf.data.Dataset.zip({"record": records, **repeated})


class FamilyTask(seqio.Task):
    def __init__(self, prompter: Prompter, family: str, vocabulary: seqio.Vocabulary, seed: int) -> None:
        self._prompter, self._family, self._seed = prompter, family, seed
        sizes = prompter.plan.splits(family)
        counts = seqio.PassThroughVocabulary(1 << 16)
        super().__init__(
            task_name(family),
            source=RecordSource({theirs: sizes[ours] for theirs, ours in _SPLITS.items() if ours in sizes}),
            output_features={
                name: seqio.Feature(counts, add_eos=False) if "_" in name else seqio.Feature(vocabulary)
                for name in FEATURES
            },
            preprocessors=[self._fill_examples],
            postprocess_fn=metrics.postprocess,
            metric_fns=[functools.partial(metrics.score, levels=prompter.lexicon.scale.levels)],
        )

    def get_blocks(self, seed: int) -> tf.data.Dataset:
        """Endless training examples, not yet unbatched: each feature's values and row lengths."""
        return self._fill_blocks(self.source.get_dataset("train", seed=seed).repeat(), self._prompter, ())

    def _fill_examples(
        self, dataset: tf.data.Dataset, sequence_length: Mapping[str, int] | None
    ) -> tf.data.Dataset:
        prompter = self._prompter
        if sequence_length:
            own = prompter.config.lengths
            prompter = prompter.within({side: sequence_length.get(side, own[side]) for side in own})

        def ragged(block: dict[str, Any]) -> dict[str, Any]:
            return block | {
                name: tf.RaggedTensor.from_row_lengths(*block[name], validate=False) for name in FEATURES
            }

        # The last map turns the specs of unbatched ragged rows into those of plain tensors.
        return self._fill_blocks(dataset, prompter, _TEXTS).map(ragged).unbatch().map(lambda example: example)

    def _fill_blocks(
        self, records: tf.data.Dataset, prompter: Prompter, texts: Sequence[str]
    ) -> tf.data.Dataset:
        def fill(
            number: int, records: np.ndarray, splits: np.ndarray, shard_sizes: np.ndarray
        ) -> list[np.ndarray]:
            epochs = (number * BLOCK + np.arange(len(records))) // shard_sizes
            filled = prompter.fill(
                self._family, records, self._seed, epochs, list(_SPLITS.values())[splits[0]]
            )
            arrays = [
                x for name in FEATURES for x in (filled.examples[name].flat(), filled.examples[name].lengths)
            ]
            if texts:
                answers = [prompter.templates[prompt].answer.value for prompt in filled.prompts]
                spelt = [
                    map(prompter.lexicon.decode, filled.examples[side].tolist())
                    for side in ("inputs", "targets")
                ]
                arrays += [
                    np.array([text.encode() for text in column], object)
                    for column in [filled.prompts.tolist(), answers, *spelt]
                ]
            return arrays

        def block(number: tf.Tensor, records: dict[str, tf.Tensor]) -> dict[str, Any]:
            arguments = [number, records["record"], records["split"], records["shard_size"]]
            types = [tf.int32, tf.int64] * len(FEATURES) + [tf.string] * len(texts)
            arrays = (
                tf.ensure_shape(x, [None]) for x in tf.numpy_function(fill, arguments, types, stateful=False)
            )
            return {name: (next(arrays), next(arrays)) for name in FEATURES} | dict(
                zip(texts, arrays, strict=True)
            )

        return records.batch(BLOCK).enumerate().map(block)
