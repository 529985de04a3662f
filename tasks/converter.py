"""A feature converter that carries word ids and our other per-token features to the model."""

from collections.abc import Mapping
from typing import ClassVar

import seqio
import tensorflow as tf
from seqio import EncDecFeatureConverter

from p5_jax.prompts.examples import beside_inputs

_CARRIED = {name: name.replace("inputs", "encoder") for name in beside_inputs()}
_SPEC = seqio.FeatureConverter.FeatureSpec(dtype=tf.int32)


class P5FeatureConverter(EncDecFeatureConverter):
    """T5X's encoder-decoder features, with `encoder_word_ids`, `encoder_recency` and `encoder_leaning`."""

    TASK_FEATURES: ClassVar = {**EncDecFeatureConverter.TASK_FEATURES, **dict.fromkeys(_CARRIED, _SPEC)}
    MODEL_FEATURES: ClassVar = EncDecFeatureConverter.MODEL_FEATURES | dict.fromkeys(_CARRIED.values(), _SPEC)

    def __call__(self, ds: tf.data.Dataset, task_feature_lengths: Mapping[str, int]) -> tf.data.Dataset:
        carried = dict.fromkeys(_CARRIED, task_feature_lengths["inputs"])
        return super().__call__(ds, {**task_feature_lengths, **carried})

    def _convert_example(self, features: Mapping[str, tf.Tensor]) -> Mapping[str, tf.Tensor]:
        return {**super()._convert_example(features), **{new: features[old] for old, new in _CARRIED.items()}}

    def get_model_feature_lengths(self, task_feature_lengths: Mapping[str, int]) -> Mapping[str, int]:
        carried = dict.fromkeys(_CARRIED.values(), task_feature_lengths["inputs"])
        return {**super().get_model_feature_lengths(task_feature_lengths), **carried}
