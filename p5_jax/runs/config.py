"""Settings for training."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from p5_jax.checks import keywords
from p5_jax.errors import P5Error, unknown
from p5_jax.model.config import DERIVED, T5Config
from p5_jax.prompts.config import PromptConfig

FEEDS = ("direct", "seqio")


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """docs/training.md explains each; the optimiser's defaults are the paper's."""

    steps: int | None = None  # None: as many as `epochs` take, and at least `min_steps`
    epochs: float = 10
    min_steps: int = 1
    batch_size: int | None = None  # packed rows in a step; None follows the data's size
    microbatches: int | None = None  # None: as few as fit the device's memory
    learning_rate: float = 1e-3
    item_learning_rate: float | None = None  # of the item tables, which no pretraining knows; None: the same
    frozen_vocabulary: bool = False  # keep any pretrained token vectors, in and out, as they are
    warmup: float = 0.05  # a share of the steps; the rate then falls in a line to 0
    weight_decay: float = 0.01
    adam_epsilon: float = 1e-6
    clip_norm: float = 1.0
    seed: int = 0
    mesh: Sequence[int] = (-1, 1, 1)  # data, fsdp, tensor

    pretrained: str | None = None  # a hub name or folder, which gives the sizes, tokenizer and weights
    pretrained_weights: bool = True  # False keeps its sizes and tokenizer only
    feed: str = "direct"
    mixture: str = "p5"  # the SeqIO feed's task or mixture
    mixture_module: str | None = None  # imported once our own tasks are registered
    use_cached: bool = False  # the SeqIO feed reads SeqIO's offline cache

    eval_period: int | None = None  # steps between validations, each with a checkpoint
    validations: int = 10  # in a run, if `eval_period` is None
    validation_users: int = 2000
    patience: int | None = None  # stop after this many validations with no gain, unless `steps` is set
    prior: bool = False  # fit the prior's weights at each validation
    log_period: int = 20

    @property
    def starts_pretrained(self) -> bool:
        return bool(self.pretrained and self.pretrained_weights)

    def __post_init__(self) -> None:
        if self.feed not in FEEDS:
            raise unknown("feed", self.feed, FEEDS)
        if self.feed == "direct" and (self.mixture != "p5" or self.mixture_module or self.use_cached):
            raise P5Error(
                "MIXTURE_OR_TASK_NAME, MIXTURE_OR_TASK_MODULE and USE_CACHED_TASKS need FEED=seqio."
            )
        counts = (
            "steps",
            "min_steps",
            "batch_size",
            "microbatches",
            "eval_period",
            "validations",
            "validation_users",
            "patience",
            "log_period",
        )
        for name in (*counts, "epochs", "learning_rate", "item_learning_rate", "clip_norm"):
            if (value := getattr(self, name)) is not None and value <= 0:
                raise P5Error(f"TrainConfig.{name} is {value}; it must be above 0.")
        if not 0 <= self.warmup < 1 or not 0 <= self.seed < 2**31:
            raise P5Error(
                "TrainConfig.warmup must be from 0 to below 1, and RANDOM_SEED from 0 to below 2**31."
            )


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Everything that settles a run, given its data."""

    model: T5Config = dataclasses.field(default_factory=T5Config)
    prompts: PromptConfig = dataclasses.field(default_factory=PromptConfig)
    training: TrainConfig = dataclasses.field(default_factory=TrainConfig)

    def changed(self, **settings: Any) -> "Recipe":
        """A copy in which each setting goes to the config that has such a field."""
        parts = dict(vars(self))
        owners = {field: name for name, part in parts.items() for field in vars(part)}
        for setting in settings.keys() - owners:
            raise unknown("setting", setting, owners)
        for name, part in parts.items():
            own = {setting: x for setting, x in settings.items() if owners[setting] == name}
            parts[name] = dataclasses.replace(part, **keywords(type(part), own))
        return Recipe(**parts)

    def check(self, inherited: T5Config | None = None) -> None:
        """Refuses what a new run cannot use. Stored runs open without it."""
        model, prompts = self.model, self.prompts
        for name in DERIVED:
            if getattr(model, name) != getattr(inherited or T5Config, name):
                raise P5Error(f"T5Config.{name} follows from the data and the weights, and cannot be set.")
        if not (0 <= prompts.word_dropout <= 1 and 0 <= prompts.word_noise <= 1):
            raise P5Error("PromptConfig.word_dropout and word_noise are shares, from 0 to 1.")
        if self.training.weight_decay < 0:
            raise P5Error("TrainConfig.weight_decay cannot be negative.")

    def with_templates(self, files: Sequence[str]) -> "Recipe":
        return self.changed(templates=tuple(dict.fromkeys([*self.prompts.templates, *files])))
