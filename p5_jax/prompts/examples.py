"""A block of examples: named per-token features, a row per example."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from p5_jax.counts.ratings import LEVELS
from p5_jax.prompts.tokenizer import EOS
from p5_jax.prompts.vocabulary import Vocabulary
from p5_jax.ragged import Ragged

# "inputs" and "targets", and any features named inputs_* or targets_* that run beside them.
Examples = dict[str, Ragged]


class TokenFeature(NamedTuple):
    """A small whole number beside each input token, whose embedding is added to the token's.

    It is 1 where it does not apply, and never 0, which SeqIO's packer reads as padding.
    """

    setting: str  # the field of T5Config that switches it on
    values: int  # larger ones count as the last


TOKEN_FEATURES = {
    "recency": TokenFeature("recency", 64),  # 1 + a history item's age, which is 1 for the newest
    "leaning": TokenFeature("rating_prior", 2 + LEVELS),  # 2 + the level of the example's rating bias
}
BESIDE_INPUTS = tuple(f"inputs_{name}" for name in ("word_ids", *TOKEN_FEATURES))
FEATURES = ("inputs", *BESIDE_INPUTS, "targets")  # what the model reads


def take(examples: Examples, index: np.ndarray | slice) -> Examples:
    return {name: feature.take(index) for name, feature in examples.items()}


def stack(blocks: Sequence[Examples]) -> Examples:
    return {name: Ragged.stack([block[name] for block in blocks]) for name in blocks[0]}


def with_end(parts: Sequence[Ragged]) -> Ragged:
    return Ragged.join([*parts, Ragged.repeat([EOS], len(parts[0]))])


def encoder_features(vocabulary: Vocabulary, inputs: Ragged, **given: np.ndarray) -> Examples:
    """Finished inputs with their word ids and token features, of which some are `given`, token by token.

    tokens    ▁user  _  7  ▁bought  ▁12  5  ▁9  </s>
    word ids    1    1  1     2      3   3   4   5
    recency     1    1  1     1      3   3   2   1
    """
    tokens = inputs.flat()
    word_ids = inputs.running_sum(vocabulary.starts_word(tokens) | (inputs.positions() == 0))
    features = {"inputs": tokens, "inputs_word_ids": word_ids}
    for name in TOKEN_FEATURES:
        features[f"inputs_{name}"] = given[name] if name in given else np.ones_like(tokens)
    return {name: Ragged.of(x.astype(np.int32, copy=False), inputs.lengths) for name, x in features.items()}
