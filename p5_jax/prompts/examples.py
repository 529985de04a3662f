"""A block of examples: named per-token features, a row per example."""

from collections.abc import Sequence

import numpy as np

from p5_jax.prompts.tokenizer import EOS
from p5_jax.prompts.vocabulary import Vocabulary
from p5_jax.ragged import Ragged

# "inputs" and "targets", and any features named inputs_* or targets_* that run beside them.
Examples = dict[str, Ragged]
FEATURES = (
    "inputs",
    "inputs_word_ids",
    "inputs_recency",
    "inputs_leaning",
    "targets",
)  # what the model reads


def take(examples: Examples, index: np.ndarray | slice) -> Examples:
    return {name: feature.take(index) for name, feature in examples.items()}


def stack(blocks: Sequence[Examples]) -> Examples:
    return {name: Ragged.stack([block[name] for block in blocks]) for name in blocks[0]}


def with_end(parts: Sequence[Ragged]) -> Ragged:
    return Ragged.join([*parts, Ragged.repeat([EOS], len(parts[0]))])


def encoder_features(
    vocabulary: Vocabulary, inputs: Ragged, ages: np.ndarray | None = None, leanings: np.ndarray | None = None
) -> Examples:
    """Adds word ids, recency and the rating prior to finished inputs.

        tokens    ▁user  _  7  ▁bought  ▁12  5  ▁9  </s>
        word ids    1    1  1     2      3   3   4   5
        recency     1    1  1     1      3   3   2   1      (1 + the history item's age)

    The leaning is 2 + the example's level in priors/ratings.py on every token, or 1 if no rating is asked.
    None is ever 0, because SeqIO's packer reads a 0 as padding.
    """
    tokens = inputs.flat()
    words = inputs.running_sum(vocabulary.starts_word(tokens) | (inputs.positions() == 0))
    recency = np.ones_like(tokens) if ages is None else ages + 1
    features = {"inputs": tokens, "inputs_word_ids": words, "inputs_recency": recency}
    features["inputs_leaning"] = np.ones_like(tokens) if leanings is None else inputs.spread(leanings + 2)
    return {
        name: Ragged.of(values.astype(np.int32, copy=False), inputs.lengths)
        for name, values in features.items()
    }
