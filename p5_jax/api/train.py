"""Trains a model."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh

from p5_jax import hosts
from p5_jax.checks import checked
from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error
from p5_jax.feeds.feed import DirectFeed
from p5_jax.model.config import T5Config
from p5_jax.model.sharding import make_mesh, row_shards
from p5_jax.model.weights import AbstractModel
from p5_jax.paths import as_path, check_free
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.mixture import task_name
from p5_jax.prompts.templates import load_templates
from p5_jax.runs import recipes
from p5_jax.runs.config import Recipe
from p5_jax.runs.run import RUN_FILE, Run
from p5_jax.training import loop, setup
from p5_jax.training.feeding import Feed, Length
from p5_jax.training.inherit import Parent, parent_of
from p5_jax.training.lock import locked
from p5_jax.training.step import Trainer
from p5_jax.training.validation import Validation

_log = logging.getLogger(__name__)


@checked
def train(
    data_dir: str | Path,
    model_dir: str | Path,
    recipe: Recipe | None = None,
    template_files: Sequence[str] = (),
    gin_text: str = "",
    initial_run_dir: str | Path | None = None,
    inherit_weights: bool = False,
    cache_dirs: Sequence[str] = (),
    profile: bool = False,
) -> Run:
    """Trains into `model_dir`, or resumes that run. Bad settings are refused before anything is written.

    With no `recipe`, it is that of `initial_run_dir`, or else the compact one. `cache_dirs` are searched
    for SeqIO's offline cache. Under jax.distributed, every process makes the same call.
    """
    if inherit_weights and initial_run_dir is None:
        raise P5Error("INHERIT_WEIGHTS needs INITIAL_RUN_DIR.")
    parent = None if initial_run_dir is None else parent_of(model_dir, initial_run_dir, inherit_weights)
    recipe = (recipe or (parent.recipe if parent else recipes.recipe())).with_templates(template_files)
    mesh = make_mesh(recipe.training.mesh)
    parts = TrainingJob(Dataset(data_dir), as_path(model_dir), recipe, parent, mesh, cache_dirs)
    with contextlib.ExitStack() as stack:
        checks = []
        hosts.on_lead(lambda: parts.create_or_check(gin_text))
        hosts.on_lead(lambda: checks.append(stack.enter_context(locked(parts.path))))
        if not all(hosts.gather(parts.exists())):
            raise P5Error(f"Not every host sees {parts.path}. Put MODEL_DIR on a shared disk or in gs://.")
        trainer = parts.trainer()
        loop.run_training(
            parts.run,
            trainer,
            parts.feed,
            parts.length.rows,
            parts.validation,
            lambda: parts.start[1],
            lambda: checks[0](),
            gin_text,
            profile,
        )
    return parts.run


@dataclasses.dataclass
class TrainingJob:
    """Each is made when first needed. So the lead makes a new run's builder, and the others read it."""

    data: Dataset
    path: Path
    recipe: Recipe
    parent: Parent | None
    mesh: Mesh
    cache_dirs: Sequence[str]

    def exists(self) -> bool:
        return (self.path / RUN_FILE).exists()

    def create_or_check(self, gin_text: str) -> None:
        recipe, parent = self.recipe, self.parent
        if self.exists():
            self.run.check_data(self.data)
            self.run.check_resumable(
                recipe, parent.templates(recipe) if parent else load_templates(recipe.prompts.templates)
            )
        else:
            check_free(self.path)
            recipe.check(parent.recipe.model if parent else None)
            length, _ = self.length, self.validation  # each may refuse the settings
            Run.create(
                self.path,
                recipe,
                self.start[0],
                self.builder,
                gin_text,
                length,
                parent.origin if parent else None,
            )

    @cached_property
    def run(self) -> Run:
        return Run(self.path)

    @cached_property
    def builder(self) -> ExampleBuilder:
        if self.exists():
            return self.run.builder
        return (self.parent or setup).new_builder(self.data, self.recipe)

    @cached_property
    def start(self) -> tuple[T5Config, Mapping[str, np.ndarray]]:
        return (self.parent or setup).starting_model(self.recipe, self.builder)

    @cached_property
    def feed(self) -> Feed:
        config = self.recipe.training
        if config.feed == "direct":
            return DirectFeed(self.builder, config.seed)
        from p5_jax.tasks.feed import SeqioFeed  # loads TensorFlow

        cache_dirs = self.cache_dirs if config.use_cached else None
        feed = SeqioFeed(self.builder, config.seed, config.mixture, config.mixture_module, cache_dirs)
        if absent := [family for family in self.builder.mixture.rates if task_name(family) not in feed.tasks]:
            _log.warning(
                f"{config.mixture} has none of our {', '.join(absent)} prompts, but validation and reports "
                "take them for trained. Name the families that it has in PromptConfig.families."
            )
        return feed

    @cached_property
    def validation(self) -> Validation:
        config, figures = self.recipe.training, self.parent.figures(self.recipe) if self.parent else None
        return Validation(self.builder, config.validation_users, config.prior, figures)

    @cached_property
    def length(self) -> Length:
        if self.exists() and self.run.length:
            return self.run.length
        rows_per_epoch = sum(self.builder.mixture.rates.values()) / self.feed.examples_per_row
        return Length.of(self.recipe.training, rows_per_epoch, row_shards(self.mesh))

    def trainer(self) -> Trainer:
        config, mixture, feed = self.recipe.training, self.builder.mixture, self.feed
        abstract_model, steps = AbstractModel(self.run.model_config), config.steps or self.length.steps
        for line in [*mixture.left_out(), *self.builder.fields.unspellable()]:
            _log.info(line)
        item_slots = min(feed.shape.targets, feed.shape.examples * mixture.most_target_items())
        trainer = Trainer(abstract_model, config, self.mesh, steps, item_slots)
        size = sum(abstract_model.shapes[name].size for name in trainer.trainable)
        _log.info(
            f"Training {size / 1e6:.1f} million parameters on {', '.join(mixture.rates)}: "
            f"{steps:,} steps of about {self.length.rows * feed.examples_per_row:.0f} examples, "
            f"on {self.mesh.size} {self.mesh.devices.flat[0].platform} device(s)"
            + (f" of {jax.process_count()} hosts." if hosts.several() else ".")
        )
        return trainer
