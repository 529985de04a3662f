"""Trains a model."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path

from p5_jax.api.inherit import Parent
from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error
from p5_jax.folders import as_path, check_free
from p5_jax.model.sharding import make_mesh, row_shards
from p5_jax.model.weights import Skeleton
from p5_jax.prompts.feed import DirectFeed
from p5_jax.prompts.fill import Prompter
from p5_jax.prompts.templates import load_templates
from p5_jax.training import loop, recipes, setup
from p5_jax.training.config import Recipe, TrainConfig
from p5_jax.training.run import RUN_FILE, Run
from p5_jax.training.step import Trainer
from p5_jax.training.validation import Validation

_log = logging.getLogger(__name__)


def train(
    data_dir: str | Path,
    model_dir: str | Path,
    recipe: Recipe | None = None,
    template_files: Sequence[str] = (),
    gin_text: str = "",
    initial_run_dir: str | Path | None = None,
    inherit_weights: bool = False,
) -> Run:
    """Trains into `model_dir`, or resumes that run. Bad settings are refused before anything is written.

    With no `recipe`, it is that of `initial_run_dir`, or else the compact one.
    """
    if inherit_weights and initial_run_dir is None:
        raise P5Error("INHERIT_WEIGHTS needs INITIAL_RUN_DIR.")
    parent = None if initial_run_dir is None else Parent(initial_run_dir, inherit_weights)
    recipe = (recipe or (parent.recipe if parent else recipes.recipe())).with_templates(template_files)
    data, path, config = Dataset(data_dir), as_path(model_dir), recipe.training
    mesh = make_mesh(config.mesh)
    run = Run(path) if (path / RUN_FILE).exists() else None
    if run:
        run.check_data(data)
        run.check_resumable(
            recipe, parent.templates(recipe) if parent else load_templates(recipe.prompts.templates)
        )
    else:
        check_free(path)
    prompter = run.prompter if run else (parent or setup).new_prompter(data, recipe)
    feed = _feed(prompter, config)
    validation = Validation(
        prompter, config.validation_users, config.prior, parent.figures(recipe) if parent else None
    )
    rows, steps = loop.length(
        config, sum(prompter.plan.rates.values()) / feed.examples_per_row, row_shards(mesh)
    )
    start = functools.cache(lambda: (parent or setup).starting_model(recipe, prompter))
    run = run or Run.create(path, recipe, start()[0], prompter, gin_text)

    skeleton = Skeleton(run.model_config)
    for line in [*prompter.plan.left_out(), *prompter.fields.unspellable()]:
        _log.info(line)
    size = sum(skeleton.shapes[name].size for name in skeleton.trainable)
    _log.info(
        f"Training {size / 1e6:.1f} million parameters on {', '.join(prompter.plan.rates)}: "
        f"{steps:,} steps of about {rows * feed.examples_per_row:.0f} examples, "
        f"on {mesh.size} {mesh.devices.flat[0].platform} device(s)."
    )
    item_slots = min(feed.shape.targets, feed.shape.examples * prompter.plan.most_target_items())
    trainer = Trainer(skeleton, config, mesh, steps, item_slots)
    with run.writing():
        loop.run_training(
            run, trainer, functools.partial(feed.batches, rows), validation, steps, lambda: start()[1]
        )
    return run


def _feed(prompter: Prompter, config: TrainConfig) -> loop.Feed:
    if config.feed == "direct":
        return DirectFeed(prompter, config.seed)
    from p5_jax.tasks.feed import SeqioFeed  # loads TensorFlow

    return SeqioFeed(prompter, config.seed, config.mixture, config.mixture_module)
