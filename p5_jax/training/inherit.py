"""What a run takes from an earlier one: settings, length, IDs, the prior's weights, and maybe its weights."""

import dataclasses
from pathlib import Path
from typing import Any

from p5_jax.answers.calibration import Calibration
from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error
from p5_jax.model.config import ModelSpec
from p5_jax.model.heads.tables import Arrays, remapped_head
from p5_jax.paths import as_path
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.templates import Template, load_templates
from p5_jax.runs import remap
from p5_jax.runs.checkpoints import Checkpoint, Checkpoints
from p5_jax.runs.config import Recipe
from p5_jax.runs.loaded import LoadedRun
from p5_jax.runs.run import RUN_FILE, Run
from p5_jax.training import setup

# Settings of the model that its weights do not depend on.
_FREE = (
    "dropout_rate",
    "shortcut_dropout_rate",
    "attention_dropout",
    "fused_attention",
    "item_samples",
    "dtype",
)


class Parent:
    """The run that INITIAL_RUN_DIR names, at its best checkpoint."""

    def __init__(self, model_dir: str | Path, with_weights: bool = False) -> None:
        self._loaded, self._with_weights = LoadedRun(model_dir), with_weights
        self._run, self._old, self._checkpoint = (
            self._loaded.run,
            self._loaded.builder,
            self._loaded.checkpoint,
        )
        self.origin: dict[str, Any] = {
            "path": str(as_path(model_dir)),
            "templates": self._run.recipe.prompts.templates,
        }

    @property
    def recipe(self) -> Recipe:
        """Its own, for as many epochs as its best checkpoint took."""
        recipe = self._run.recipe
        epochs = round(self._checkpoint.progress["examples"] / sum(self._old.mixture.rates.values()), 4)
        return recipe.changed(steps=None, min_steps=1, epochs=epochs) if epochs else recipe

    def templates(self, recipe: Recipe) -> dict[str, Template]:
        """Those that it stores, whose files may be gone, and any that `recipe` adds."""
        added = [file for file in recipe.prompts.templates if file not in self.origin["templates"]]
        return {**self._old.templates, **load_templates(added)}

    def calibration(self, recipe: Recipe) -> Calibration:
        calibration = self._checkpoint.calibration
        return (
            calibration
            if recipe.training.prior
            else dataclasses.replace(calibration, prior_weights={}, prior_modes=())
        )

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
            data, remap.remapped_builder(self._old, data).vocabulary, self.templates(recipe), recipe.prompts
        )

    def starting_model(self, recipe: Recipe, builder: ExampleBuilder) -> tuple[ModelSpec, Arrays]:
        if not self._with_weights:
            return setup.starting_model(recipe, builder)
        free = {name: getattr(recipe.model, name) for name in _FREE}
        if dataclasses.replace(self._run.recipe.model, **free) != recipe.model:
            raise P5Error(
                f"To inherit the weights of {self._run.path}, keep its T5Config, but for {', '.join(_FREE)}."
            )
        spec, weights = ModelSpec.of(self._run.spec, **free), self._loaded.read_weights()
        return remapped_head(
            spec, weights, self._old.data, builder.data, builder.vocabulary.item_ids, to_train=True
        )


class _Itself(Parent):
    """A run with a checkpoint has all that it took, so its parent may train on or move."""

    def __init__(self, run: Run, checkpoint: Checkpoint) -> None:
        self._run, self._old, self._checkpoint = run, run.builder, checkpoint
        self.origin = run.stored["initial_run"]

    @property
    def recipe(self) -> Recipe:
        return self._run.recipe


def parent_of(model_dir: str | Path, initial_run_dir: str | Path, with_weights: bool = False) -> Parent:
    if (as_path(model_dir) / RUN_FILE).exists():
        run = Run(model_dir)
        if (run.stored["initial_run"] or {}).get("path") == str(as_path(initial_run_dir)):
            with Checkpoints(run.checkpoint_folder) as checkpoints:
                validated = [one for one in checkpoints.saved() if one.is_validated]
            if validated:
                return _Itself(run, validated[-1])
    return Parent(initial_run_dir, with_weights)
