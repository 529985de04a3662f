"""A run's settings. docs/training.md explains them."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from annotated_types import Interval

from p5_jax.checks import Count, NonNegative, PartialShare, Positive, checked_arguments
from p5_jax.errors import unknown
from p5_jax.model.config import T5Config
from p5_jax.prompts.config import PromptConfig
from p5_jax.prompts.mixture import MIXTURE


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """How a model is trained and validated. The optimiser's defaults are the paper's."""

    steps: Count | None = None  # None: as many as `epochs` take, and at least `min_steps`
    epochs: Positive = 10
    min_steps: Count = 1
    batch_size: Count | None = None  # packed rows in a step; None follows the data's size
    microbatches: Count | None = None  # None: as few as fit the device's memory
    learning_rate: Positive = 1e-3
    item_learning_rate: Positive | None = None  # of the item head, which is never pretrained; None: the same
    muon: bool = False  # for the matrices of the T5's layers, in place of AdamW
    # Serve an average of the weights, whose mean age is this share of the steps.
    averaging: PartialShare = 0.0
    frozen_vocabulary: bool = False  # keep any pretrained token vectors, in and out, as they are
    warmup: PartialShare = 0.05  # of the steps; the rate then falls in a line to 0
    weight_decay: NonNegative = 0.01
    adam_epsilon: NonNegative = 1e-6
    clip_norm: Positive = 1.0
    seed: Annotated[int, Interval(ge=0, lt=2**31)] = 0
    mesh: Sequence[int] = (-1, 1, 1)  # data, fsdp, tensor; -1 takes the remaining devices

    pretrained: str | None = None  # a hub name or folder, which gives the sizes, tokenizer and weights
    pretrained_weights: bool = True  # False keeps its sizes and tokenizer only
    feed: Literal["direct", "seqio"] = "direct"
    mixture: str = MIXTURE  # the SeqIO task or mixture to train on
    mixture_module: str | None = None  # imported once our own tasks are registered
    use_cached: bool = False  # read SeqIO's offline cache

    eval_period: Count | None = None  # steps between validations, each with a checkpoint
    validations: Count = 10  # in a run, if `eval_period` is None
    validation_users: Count = 2000
    patience: Count | None = None  # stop after this many validations with no gain, unless `steps` is set
    prior: bool = False  # fit the prior's weights at each validation
    log_period: Count = 20

    @property
    def starts_pretrained(self) -> bool:
        return bool(self.pretrained and self.pretrained_weights)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Everything that settles a run, given its data."""

    model: T5Config = dataclasses.field(default_factory=T5Config)
    prompts: PromptConfig = dataclasses.field(default_factory=PromptConfig)
    training: TrainConfig = dataclasses.field(default_factory=TrainConfig)

    @property
    def settings(self) -> dict[str, Any]:
        """Every field of the three configs. No two share a name."""
        return {name: value for config in vars(self).values() for name, value in vars(config).items()}

    def full_name(self, setting: str) -> str:
        """As gin binds it."""
        return next(f"{type(x).__name__}.{setting}" for x in vars(self).values() if setting in vars(x))

    def changed(self, **settings: Any) -> "Recipe":
        """A copy in which each setting is checked, and goes to the config that has such a field."""
        for name in settings.keys() - self.settings.keys():
            raise unknown("setting", name, self.settings)
        configs = {}
        for part, config in vars(self).items():
            own = {name: value for name, value in settings.items() if name in vars(config)}
            configs[part] = dataclasses.replace(config, **checked_arguments(type(config), own))
        return Recipe(**configs)

    def with_templates(self, files: Sequence[str]) -> "Recipe":
        return self.changed(templates=tuple(dict.fromkeys([*self.prompts.templates, *files])))


@dataclasses.dataclass(frozen=True)
class Length:
    """How long a run trains. It is stored, since it follows from the devices that the run began on."""

    rows: int  # in a batch
    steps: int  # unless TrainConfig.steps is set
    rate_factor: float = 1.0  # of the learning rates, for a large automatic batch
