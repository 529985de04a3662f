"""What a run takes from an earlier one: settings, length, IDs, the prior's weights, and maybe its weights."""

import dataclasses
from pathlib import Path

import numpy as np

from p5_jax.api.trained import Trained
from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error
from p5_jax.model.config import T5Config
from p5_jax.prompts.fill import Prompter
from p5_jax.prompts.templates import Template, load_templates
from p5_jax.training import carry, serving, setup
from p5_jax.training.config import Recipe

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
        self._trained, self._with_weights = Trained(model_dir), with_weights
        self._run, self._old = self._trained.run, self._trained.prompter

    @property
    def recipe(self) -> Recipe:
        """Its own, for as many epochs as its best checkpoint took."""
        recipe = self._run.recipe
        epochs = round(self._trained.progress["examples"] / sum(self._old.plan.rates.values()), 4)
        return recipe.changed(steps=None, min_steps=1, epochs=epochs) if epochs else recipe

    def templates(self, recipe: Recipe) -> dict[str, Template]:
        """Those that it stores, whose files may be gone, and any that `recipe` adds."""
        added = [file for file in recipe.prompts.templates if file not in self._run.recipe.prompts.templates]
        return {**self._old.templates, **load_templates(added)}

    def figures(self, recipe: Recipe) -> dict[str, float]:
        return serving.inherited(self._trained.progress, recipe.training.prior)

    def new_prompter(self, data: Dataset, recipe: Recipe) -> Prompter:
        own = self._run.recipe
        if (recipe.prompts.item_ids, recipe.training.pretrained) != (
            own.prompts.item_ids,
            own.training.pretrained,
        ):
            raise P5Error(
                f"A run that starts from {self._run.path} keeps its ITEM_IDS and INITIAL_CHECKPOINT_PATH."
            )
        if self._with_weights:
            carry.check_unseen(self._old.data, data)
        return Prompter(data, carry.prompter(self._old, data).lexicon, self.templates(recipe), recipe.prompts)

    def starting_model(self, recipe: Recipe, prompter: Prompter) -> tuple[T5Config, dict[str, np.ndarray]]:
        if not self._with_weights:
            return setup.starting_model(recipe, prompter)
        rates = {name: getattr(recipe.model, name) for name in _RATES}
        if dataclasses.replace(self._run.recipe.model, **rates) != recipe.model:
            raise P5Error(
                f"To inherit the weights of {self._run.path}, keep its T5Config, but for {', '.join(_RATES)}."
            )
        config = dataclasses.replace(self._run.model_config, **rates)
        return carry.model(config, self._trained.weights, self._old, prompter, to_train=True)
