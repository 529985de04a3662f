"""A family of prompts as a SeqIO task.

The source yields record numbers. The preprocessor fills them a block at a time, afresh in each epoch.
SeqIO's offline cache comes between the two.
"""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from p5_jax.errors import P5Error
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.config import SIDES
from p5_jax.prompts.examples import features
from p5_jax.prompts.mixture import task_name
from p5_jax.tasks import metrics

BLOCK = 2048
_SPLITS = {"train": "train", "validation": "valid", "test": "test"}  # SeqIO's names -> ours
_TEXTS = ("prompt_id", "inputs_pretokenized", "targets_pretokenized")


class RecordSource(seqio.DataSource):
    """Each split's record numbers. `stamp` tells which data and settings they count the records of."""

    def __init__(self, records: Mapping[str, np.ndarray], stamp: int) -> None:
        super().__init__(splits=list(records), num_input_examples={k: len(x) for k, x in records.items()})
        self.records, self.stamp = records, stamp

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
        own = self.records[split][index::shards]
        records = tf.data.Dataset.from_tensor_slices(own)
        if shuffle:
            records = records.shuffle(max(len(own), 1), seed)
        constants = {"split": list(_SPLITS).index(split), "shard_size": len(own), "stamp": self.stamp}
        repeated = {name: tf.data.Dataset.from_tensors(np.int64(x)).repeat() for name, x in constants.items()}
        return tf.data.Dataset.zip({"record": records, **repeated})


def _source(builder: ExampleBuilder, family: str) -> RecordSource:
    digest, records = hashlib.sha256(builder.data.manifest.fingerprint.encode()), {}
    for theirs, ours in _SPLITS.items():
        if len(rows := builder.mixture.records(family, ours)):
            digest.update(rows.astype(np.int64).tobytes())
            records[theirs] = np.arange(len(rows))
    return RecordSource(records, int.from_bytes(digest.digest()[:7]))


class FamilyTask(seqio.Task):
    """One family's prompts, filled by the same function as in training."""

    def __init__(self, builder: ExampleBuilder, family: str, vocabulary: seqio.Vocabulary, seed: int) -> None:
        self._builder, self.family, self._seed = builder, family, seed
        self._features = features(builder.vocabulary)
        self._cached: dict[str, RecordSource] = {}
        counts = seqio.PassThroughVocabulary(2**31 - 1)
        specs = {
            name: seqio.Feature(vocabulary if name in SIDES else counts, add_eos=name in SIDES)
            for name in self._features
        }
        super().__init__(
            task_name(family),
            source=_source(builder, family),
            output_features=specs,
            preprocessors=[seqio.CacheDatasetPlaceholder(), self._fill_examples],
            postprocess_fn=metrics.postprocess,
            metric_fns=[functools.partial(metrics.score, builder=builder)],
        )

    def cached_source(self, split: str, file_shuffle_buffer_size: int | None = None) -> RecordSource:
        """The record numbers in SeqIO's cache. Its own source shards by file, which would miscount epochs."""
        if split not in self._cached:
            stale = P5Error(
                f"The cache of {self.name} in {self.cache_dir} is stale or incomplete: it lacks this data's "
                "records under these prompts. Make it again, with --overwrite and P5_MODEL_DIR=RUN."
            )
            self.assert_cached()
            if not tf.io.gfile.exists(seqio.get_cached_info_path(self.cache_dir, split)):
                raise stale
            stored = super()._get_cached_source(split).get_dataset(split, shuffle=False)
            blocks = list(stored.batch(1 << 16).as_numpy_iterator())
            records, stamps = (np.concatenate([x[name] for x in blocks]) for name in ("record", "stamp"))
            if (stamps != self.source.stamp).any() or len(records) != self.num_input_examples(split):
                raise stale
            self._cached[split] = RecordSource({split: np.sort(records)}, self.source.stamp)  # Beam shuffles
        return self._cached[split]

    _get_cached_source = cached_source  # SeqIO's hook for `use_cached`

    def _fill_examples(
        self, dataset: tf.data.Dataset, sequence_length: Mapping[str, int] | None
    ) -> tf.data.Dataset:
        builder = self._builder
        if sequence_length:
            own = builder.config.lengths
            builder = builder.within({side: sequence_length.get(side, own[side]) for side in own})

        def ragged(block: dict[str, Any]) -> dict[str, Any]:
            return block | {
                x: tf.RaggedTensor.from_row_lengths(*block[x], validate=False) for x in self._features
            }

        # The last map turns the specs of unbatched ragged rows into those of plain tensors.
        return self._fill_blocks(dataset, builder).map(ragged).unbatch().map(lambda example: example)

    def _fill_blocks(self, records: tf.data.Dataset, builder: ExampleBuilder) -> tf.data.Dataset:
        def fill(
            number: int, records: np.ndarray, splits: np.ndarray, shard_sizes: np.ndarray
        ) -> list[np.ndarray]:
            epochs = (number * BLOCK + np.arange(len(records))) // shard_sizes
            filled = builder.fill(self.family, records, self._seed, epochs, list(_SPLITS.values())[splits[0]])
            columns = [filled.examples[name] for name in self._features]
            arrays = [x for feature in columns for x in (feature.flat(), feature.lengths)]
            spelt = [map(builder.vocabulary.decode, filled.examples[side].tolist()) for side in SIDES]
            texts = [filled.prompts.tolist(), *spelt]
            return arrays + [np.array([text.encode() for text in column], object) for column in texts]

        def block(number: tf.Tensor, records: dict[str, tf.Tensor]) -> dict[str, Any]:
            arguments = [number, records["record"], records["split"], records["shard_size"]]
            types = [tf.int32, tf.int64] * len(self._features) + [tf.string] * len(_TEXTS)
            filled = tf.numpy_function(fill, arguments, types, stateful=False)
            arrays = (tf.ensure_shape(array, [None]) for array in filled)
            ragged = {name: (next(arrays), next(arrays)) for name in self._features}
            return ragged | dict(zip(_TEXTS, arrays, strict=True))

        return records.batch(BLOCK).enumerate().map(block)
