"""What a run takes from an earlier one: settings, length, IDs, the prior's weights, and maybe its weights."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from p5_jax.answers import calibration
from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error
from p5_jax.model.config import T5Config
from p5_jax.paths import as_path
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.templates import Template, load_templates
from p5_jax.runs import remap
from p5_jax.runs.checkpoints import UNLOGGED, Checkpoints, Progress
from p5_jax.runs.config import Recipe
from p5_jax.runs.loaded import LoadedRun
from p5_jax.runs.run import RUN_FILE, Run
from p5_jax.training import setup

_RATES = (
    "dropout_rate",
    "shortcut_dropout_rate",
    "attention_dropout",
    "fused_attention",
    "item_samples",
    "dtype",
)


class Parent:
    def __init__(self, model_dir: str | Path, with_weights: bool = False) -> None:
        self._trained, self._with_weights = LoadedRun(model_dir), with_weights
        self._run, self._old = self._trained.run, self._trained.builder
        self._progress = self._trained.progress
        self.origin: dict[str, Any] = {
            "path": str(as_path(model_dir)),
            "templates": self._run.recipe.prompts.templates,
        }

    @property
    def recipe(self) -> Recipe:
        """Its own, for as many epochs as its best checkpoint took."""
        recipe = self._run.recipe
        epochs = round(self._progress["examples"] / sum(self._old.mixture.rates.values()), 4)
        return recipe.changed(steps=None, min_steps=1, epochs=epochs) if epochs else recipe

    def templates(self, recipe: Recipe) -> dict[str, Template]:
        """Those that it stores, whose files may be gone, and any that `recipe` adds."""
        added = [file for file in recipe.prompts.templates if file not in self.origin["templates"]]
        return {**self._old.templates, **load_templates(added)}

    def figures(self, recipe: Recipe) -> dict[str, float]:
        return calibration.inherited(self._progress, recipe.training.prior)

    def new_builder(self, data: Dataset, recipe: Recipe) -> ExampleBuilder:
        own, given = (
            (x.prompts.item_ids, x.prompts.vocabulary_size, x.training.pretrained)
            for x in (self._run.recipe, recipe)
        )
        if given != own:
            raise P5Error(
                f"A run that starts from {self._run.path} keeps its ITEM_IDS, INITIAL_CHECKPOINT_PATH "
                "and vocabulary_size."
            )
        if self._with_weights:
            remap.check_unseen(self._old.data, data)
        return ExampleBuilder(
            data, remap.builder(self._old, data).vocabulary, self.templates(recipe), recipe.prompts
        )

    def starting_model(
        self, recipe: Recipe, builder: ExampleBuilder
    ) -> tuple[T5Config, dict[str, np.ndarray]]:
        if not self._with_weights:
            return setup.starting_model(recipe, builder)
        rates = {name: getattr(recipe.model, name) for name in _RATES}
        if dataclasses.replace(self._run.recipe.model, **rates) != recipe.model:
            raise P5Error(
                f"To inherit the weights of {self._run.path}, keep its T5Config, but for {', '.join(_RATES)}."
            )
        config = dataclasses.replace(self._run.model_config, **rates)
        return remap.model(config, self._trained.read_weights(), self._old, builder, to_train=True)


class _Itself(Parent):
    """A run with a checkpoint has all that it took, so its parent may train on or move."""

    def __init__(self, run: Run, progress: Progress) -> None:
        self._run, self._old, self._progress = run, run.builder, progress
        self.origin = run.stored["initial_run"]

    @property
    def recipe(self) -> Recipe:
        return self._run.recipe


def parent_of(model_dir: str | Path, initial_run_dir: str | Path, with_weights: bool = False) -> Parent:
    if (as_path(model_dir) / RUN_FILE).exists():
        run = Run(model_dir)
        if (run.stored.get("initial_run") or {}).get("path") == str(as_path(initial_run_dir)):
            with Checkpoints(run.checkpoint_folder) as checkpoints:
                validated = [progress for progress in checkpoints.saved() if UNLOGGED not in progress]
            if validated:
                return _Itself(run, validated[-1])
    return Parent(initial_run_dir, with_weights)
