"""A block of examples: named per-token features, a row per example."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from p5_jax.counts.events import EVENT_CODES
from p5_jax.counts.ratings import LEVELS
from p5_jax.prompts.tokenizer import EOS
from p5_jax.prompts.vocabulary import Vocabulary
from p5_jax.ragged import Ragged

# "inputs", "targets" and any "prefixes", and the features named inputs_* and so on that run beside them.
Examples = dict[str, Ragged]
# In a run with times: 2 + the seconds from a history's item to its newest, and from that to the request.
TIME_FEATURES = ("delay", "wait")
# For each shorter history that an example trains: its target's token, 1 + the newest items that it skips,
# and its own wait.
PREFIX_FEATURES = ("prefixes", "prefixes_skip", "prefixes_wait")


class TokenFeature(NamedTuple):
    """A small whole number beside each input token, whose embedding is added to the token's.

    It is 1 where it does not apply, and never 0, which SeqIO's packer reads as padding.
    """

    setting: str  # the field of ModelSpec that switches it on
    values: int  # larger ones count as the last


TOKEN_FEATURES = {
    "recency": TokenFeature("recency", 64),  # 1 + a history item's age, which is 1 for the newest
    "leaning": TokenFeature("rating_prior", 2 + LEVELS),  # 2 + the level of the example's rating bias
    "event": TokenFeature("has_events", EVENT_CODES),  # of a history item, which is 1 for a target
}


def beside_inputs(vocabulary: Vocabulary | None = None) -> list[str]:
    """The features that run beside the input tokens. Events and times are there only if the run has some."""
    names = ["word_ids", "recency", "leaning"]
    if vocabulary is not None and vocabulary.context_names is not None:
        names.append("event")
    if vocabulary is not None and vocabulary.has_times:
        names += TIME_FEATURES
    return [f"inputs_{name}" for name in names]


def features(vocabulary: Vocabulary) -> list[str]:
    """All that the model reads."""
    return ["inputs", *beside_inputs(vocabulary), "targets", *no_prefixes(vocabulary, 0)]


def no_prefixes(vocabulary: Vocabulary, count: int) -> Examples:
    """The rest of the features of examples that have one target each."""
    return dict.fromkeys(PREFIX_FEATURES if vocabulary.shares_prefixes else (), Ragged.repeat([], count))


def time_feature(seconds: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(seconds), 1, 2 + np.clip(seconds, 0, (1 << 30) - 2)).astype(np.int32)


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
    arrays = {"inputs": tokens, "inputs_word_ids": word_ids} | {f"inputs_{k}": x for k, x in given.items()}
    ones = np.ones_like(tokens)
    return {
        name: Ragged.of(arrays.get(name, ones).astype(np.int32, copy=False), inputs.lengths)
        for name in ("inputs", *beside_inputs(vocabulary))
    }
