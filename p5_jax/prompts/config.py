"""Settings for prompts. docs/prompts.md explains them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from annotated_types import Ge, MinLen

from p5_jax.checks import Count, NonNegative, Share

Side = Literal["inputs", "targets"]
SIDES: tuple[Side, ...] = ("inputs", "targets")
Lengths = Annotated[Mapping[Side, Annotated[int, Ge(8)]], MinLen(2)]


@dataclasses.dataclass(frozen=True)
class PromptConfig:
    """How records become token sequences. The defaults are the paper's."""

    templates: Sequence[str] = ("p5.tsv",)
    families: Sequence[str] | None = None  # train on these only
    prompts: Sequence[str] | None = None  # train on these only
    weights: Mapping[str, NonNegative] = dataclasses.field(default_factory=dict)  # for sampling, by prompt ID
    rates: Mapping[str, NonNegative] = dataclasses.field(default_factory=dict)  # family -> passes in an epoch
    item_ids: str = "digits"  # "auto", or a scheme in item_ids.py
    user_ids: bool = True
    lengths: Lengths = dataclasses.field(default_factory=lambda: {"inputs": 512, "targets": 64})
    max_history: Count | None = 512  # None follows the data
    share_prefixes: bool = False  # train many of a history's targets in one pass of the encoder
    times: bool = False  # with that, tell the model the times between events
    train_candidates: Annotated[int, Ge(2)] = 100
    separators: Sequence[str] = (",", "->")  # between history items, drawn per example; lists use the first
    rating_noise: bool = True
    every_prefix: bool = False  # False draws a fixed number of targets per user, as the paper does
    word_dropout: Share = 0.0  # of a template's own words, left out in training
    word_noise: Share = 0.0  # likewise, of their tokens, swapped for random ones
    vocabulary_size: Count = 4000  # at most, when the vocabulary is learnt from the data
