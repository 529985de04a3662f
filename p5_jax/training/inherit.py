"""What a run takes from an earlier one: settings, length, IDs, the prior's weights, and maybe its weights."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from p5_jax.answers.calibration import Calibration
from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error
from p5_jax.model.config import ModelSpec
from p5_jax.model.heads.tables import Arrays, remapped_head
from p5_jax.model.weights import Weights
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
_FREE = ["dropout_rate", "shortcut_dropout_rate", "attention_dropout"]
_FREE += ["fused_attention", "item_samples", "dtype"]


@dataclasses.dataclass(frozen=True)
class Parent:
    """The run that INITIAL_RUN_DIR names, or all that a new run has taken from it already."""

    run: Run
    recipe: Recipe  # for the new run
    checkpoint: Checkpoint
    origin: dict[str, Any]  # which the new run stores
    read_weights: Callable[[], Weights] | None = None  # if they are inherited

    @staticmethod
    def at(path: str | Path, with_weights: bool = False) -> "Parent":
        """Its recipe is for as many epochs as its best checkpoint took."""
        loaded = LoadedRun(path)
        recipe, best = loaded.run.recipe, loaded.checkpoint
        if epochs := round(best.progress["examples"] / sum(loaded.builder.mixture.rates.values()), 4):
            recipe = recipe.changed(steps=None, min_steps=1, epochs=epochs)
        origin = {"path": str(as_path(path)), "templates": recipe.prompts.templates}
        return Parent(loaded.run, recipe, best, origin, loaded.read_weights if with_weights else None)

    def templates(self, recipe: Recipe) -> dict[str, Template]:
        """Those that it stores, whose files may be gone, and any that `recipe` adds."""
        added = [file for file in recipe.prompts.templates if file not in self.origin["templates"]]
        return {**self.run.builder.templates, **load_templates(added)}

    def calibration(self, recipe: Recipe) -> Calibration:
        own = self.checkpoint.calibration
        return own if recipe.training.prior else Calibration(own.hide_seen, own_text=own.own_text)

    def new_builder(self, data: Dataset, recipe: Recipe) -> ExampleBuilder:
        for name in ("item_ids", "pretrained", "vocabulary_size", "share_prefixes", "times"):
            if recipe.settings[name] != self.recipe.settings[name]:
                raise P5Error(f"A run that starts from {self.run.path} keeps its {recipe.full_name(name)}.")
        if self.read_weights:
            remap.check_unseen(self.run.builder.data, data)
        vocabulary = remap.remapped_builder(self.run.builder, data).vocabulary
        return ExampleBuilder(data, vocabulary, self.templates(recipe), recipe.prompts)

    def starting_model(self, recipe: Recipe, builder: ExampleBuilder) -> tuple[ModelSpec, Arrays]:
        if not self.read_weights:
            return setup.starting_model(recipe, builder)
        free = {name: getattr(recipe.model, name) for name in _FREE}
        if dataclasses.replace(self.recipe.model, **free) != recipe.model:
            raise P5Error(f"To inherit weights, keep {self.run.path}'s T5Config, but for {', '.join(_FREE)}.")
        spec = ModelSpec.of(self.run.spec, **free)
        return remapped_head(spec, self.read_weights(), self.run.builder.data, builder, to_train=True)


def parent_of(model_dir: str | Path, initial_run_dir: str | Path, with_weights: bool = False) -> Parent:
    """A run with a checkpoint has all that it took, so its parent may train on or move."""
    if (as_path(model_dir) / RUN_FILE).exists():
        run = Run(model_dir)
        if (origin := run.stored["initial_run"]) and origin["path"] == str(as_path(initial_run_dir)):
            with Checkpoints(run) as checkpoints:
                if validated := [one for one in checkpoints.saved() if one.is_validated]:
                    return Parent(run, run.recipe, validated[-1], origin)
    return Parent.at(initial_run_dir, with_weights)
