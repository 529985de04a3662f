"""The parts of one training job."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh

from p5_jax import hosts
from p5_jax.answers.calibration import Calibration
from p5_jax.data.dataset import Dataset
from p5_jax.feeds.feed import Feed
from p5_jax.feeds.sources import Source
from p5_jax.model.config import ModelSpec
from p5_jax.model.kernels import row_shards
from p5_jax.model.weights import AbstractModel
from p5_jax.paths import check_free
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.templates import load_templates
from p5_jax.runs.config import Length, Recipe
from p5_jax.runs.run import RUN_FILE, Run
from p5_jax.training import setup
from p5_jax.training.feeding import run_length
from p5_jax.training.inherit import Parent
from p5_jax.training.step import Trainer
from p5_jax.training.unused import check_all_used
from p5_jax.training.validation import Validation

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class TrainingJob:
    """What training needs, each made when first used. The lead host makes a new run; others read it."""

    data: Dataset
    path: Path
    recipe: Recipe
    parent: Parent | None
    mesh: Mesh
    sources: Callable[[ExampleBuilder], Mapping[Source, float]]

    def exists(self) -> bool:
        return (self.path / RUN_FILE).exists()

    def create_or_check(self, gin_text: str) -> None:
        recipe, parent = self.recipe, self.parent
        if self.exists():
            self.run.check_data(self.data)
            templates = parent.templates(recipe) if parent else load_templates(recipe.prompts.templates)
            self.run.check_resumable(recipe, templates)
        else:
            check_free(self.path)
            spec = self.start[0]
            check_all_used(recipe, spec, parent.recipe if parent else None)
            length, _ = self.length, self.validation  # each may refuse the settings
            origin = parent.origin if parent else None
            Run.create(self.path, recipe, spec, self.builder, gin_text, length, origin)

    @cached_property
    def run(self) -> Run:
        return Run(self.path)

    @cached_property
    def builder(self) -> ExampleBuilder:
        if self.exists():
            return self.run.builder
        return (self.parent or setup).new_builder(self.data, self.recipe)

    @cached_property
    def start(self) -> tuple[ModelSpec, Mapping[str, np.ndarray]]:
        return (self.parent or setup).starting_model(self.recipe, self.builder)

    @cached_property
    def feed(self) -> Feed:
        return Feed(self.builder, self.recipe.training.seed, self.sources(self.builder))

    @cached_property
    def validation(self) -> Validation:
        config = self.recipe.training
        inherited = self.parent.calibration(self.recipe) if self.parent else Calibration()
        return Validation(self.builder, config.validation_users, config.prior, inherited)

    @cached_property
    def length(self) -> Length:
        if self.exists() and self.run.length:
            return self.run.length
        rows_per_epoch = sum(self.builder.mixture.rates.values()) / self.feed.examples_per_row
        return run_length(self.recipe.training, rows_per_epoch, row_shards(self.mesh))

    def trainer(self) -> Trainer:
        config, mixture, feed = self.recipe.training, self.builder.mixture, self.feed
        abstract_model, steps = AbstractModel(self.run.spec), config.steps or self.length.steps
        for line in [*mixture.left_out(), *self.builder.fields.unspellable()]:
            _log.info(line)
        item_slots = min(feed.shape.targets, feed.shape.examples * mixture.most_target_items())
        trainer = Trainer(abstract_model, config, self.mesh, steps, item_slots, self.length.rate_factor)
        size = sum(abstract_model.shapes[name].size for name in trainer.trainable)
        _log.info(
            f"Training {size / 1e6:.1f} million parameters on {', '.join(mixture.rates)}: "
            f"{steps:,} steps of about {self.length.rows * feed.examples_per_row:.0f} examples, "
            f"on {self.mesh.size} {self.mesh.devices.flat[0].platform} device(s)"
            + (f" of {jax.process_count()} hosts." if hosts.several() else ".")
        )
        return trainer
