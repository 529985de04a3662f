"""Trains a model."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path

from p5_jax import hosts
from p5_jax.checks import checked
from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error
from p5_jax.feeds.sources import Source, family_sources
from p5_jax.model.sharding import make_mesh
from p5_jax.paths import as_path
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.runs import recipes
from p5_jax.runs.config import Recipe, TrainConfig
from p5_jax.runs.run import Run
from p5_jax.training import loop
from p5_jax.training.inherit import parent_of
from p5_jax.training.job import TrainingJob
from p5_jax.training.lock import locked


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
    recipe = Recipe().changed(**recipe.settings)  # which checks one that was put together by hand
    mesh = make_mesh(recipe.training.mesh)
    sources = functools.partial(_sources, recipe.training, cache_dirs)
    job = TrainingJob(Dataset(data_dir), as_path(model_dir), recipe, parent, mesh, sources)
    with contextlib.ExitStack() as stack:
        checks = []
        hosts.on_lead(lambda: job.create_or_check(gin_text))
        hosts.on_lead(lambda: checks.append(stack.enter_context(locked(job.path))))
        if not all(hosts.gather(job.exists())):
            raise P5Error(f"Not every host sees {job.path}. Put MODEL_DIR on a shared disk or in gs://.")
        loop.run_training(job, lambda: checks[0](), gin_text, profile)
    return job.run


def _sources(config: TrainConfig, cache_dirs: Sequence[str], builder: ExampleBuilder) -> dict[Source, float]:
    if config.feed == "direct":
        return family_sources(builder, config.seed)
    from p5_jax.tasks.sources import task_sources  # loads TensorFlow

    return task_sources(builder, config, cache_dirs)
