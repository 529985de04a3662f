"""Settings for prompts."""

import dataclasses
from collections.abc import Mapping, Sequence

from p5_jax.errors import P5Error, unknown

ID_SCHEMES = ("auto", "digits", "given", "tokens", "codes")


@dataclasses.dataclass(frozen=True)
class PromptConfig:
    """How records become token sequences. docs/prompts.md explains each; the defaults are the paper's."""

    templates: Sequence[str] = ("p5.tsv",)
    families: Sequence[str] | None = None  # train on these only
    prompts: Sequence[str] | None = None  # train on these only
    weights: Mapping[str, float] = dataclasses.field(default_factory=dict)  # prompt ID -> sampling weight
    rates: Mapping[str, float] = dataclasses.field(default_factory=dict)  # family -> passes in an epoch
    item_ids: str = "digits"
    user_ids: bool = True
    lengths: Mapping[str, int] = dataclasses.field(default_factory=lambda: {"inputs": 512, "targets": 64})
    max_history: int = 512
    train_candidates: int = 100
    separators: Sequence[str] = (",", "->")  # between history items, drawn per example; lists use the first
    rating_noise: bool = True
    every_prefix: bool = False  # False draws a fixed number of targets per user, as the paper does
    word_dropout: float = 0.0  # the share of a template's own words left out in training
    word_noise: float = 0.0  # likewise, the share of their tokens swapped for random ones
    vocabulary_size: int = 4000  # at most, when the vocabulary is learnt from the data

    def __post_init__(self) -> None:
        if self.item_ids not in ID_SCHEMES:
            raise unknown("ITEM_IDS", self.item_ids, ID_SCHEMES)
        if not isinstance(self.lengths, Mapping) or set(self.lengths) != {"inputs", "targets"}:
            raise P5Error("TASK_FEATURE_LENGTHS must look like {'inputs': 512, 'targets': 64}.")
        if min(self.lengths.values()) < 8:
            raise P5Error("TASK_FEATURE_LENGTHS must be 8 or more.")
        if self.max_history < 1 or self.train_candidates < 2:
            raise P5Error("max_history must be 1 or more, and train_candidates 2 or more.")
        if min([0.0, *self.weights.values(), *self.rates.values()]) < 0:
            raise P5Error("Prompt weights and mixture rates cannot be negative.")
