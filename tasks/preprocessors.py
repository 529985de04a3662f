"""For a user's own task beside ours: SeqIO mixes only tasks that have the same features."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from p5_jax.prompts.examples import beside_inputs, encoder_features, no_prefixes
from p5_jax.ragged import Ragged


def add_token_features(
    dataset: tf.data.Dataset, output_features: Mapping[str, seqio.Feature]
) -> tf.data.Dataset:
    """Adds word ids and our other per-token features. It goes last, after the end mark is appended."""
    vocabulary = output_features["inputs"].vocabulary.ours
    names = beside_inputs(vocabulary)

    def compute(tokens: np.ndarray) -> list[np.ndarray]:
        features = encoder_features(vocabulary, Ragged.from_matrix(tokens[None]))
        return [features[name].values for name in names]

    def add(example: dict[str, Any]) -> dict[str, Any]:
        types = [tf.int32] * len(names)
        arrays = tf.numpy_function(compute, [example["inputs"]], types, stateful=False)
        none = dict.fromkeys(no_prefixes(vocabulary, 0), tf.zeros([0], tf.int32))
        return example | none | {k: tf.ensure_shape(x, [None]) for k, x in zip(names, arrays, strict=True)}

    return dataset.map(add)
