"""Train a model, or resume its training. gin/train.gin lists the macros; docs/training.md is the manual."""

import argparse
import functools
import os
from typing import TYPE_CHECKING, Any

from p5_jax.cli import cluster, settings
from p5_jax.errors import P5Error

if TYPE_CHECKING:
    from p5_jax.runs.config import Recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    settings.add_gin_flags(parser)
    add = parser.add_argument
    add("--tfds_data_dir", metavar="FOLDER", help="for SeqIO tasks of your own that read TFDS")
    add("--seqio_additional_cache_dirs", default="", metavar="A,B", help="where USE_CACHED_TASKS looks")
    parser.add_argument("--profile", action="store_true", help="trace five steps into MODEL_DIR/profile")
    cluster.add_flags(parser)


def read_recipe(args: argparse.Namespace) -> tuple["Recipe", dict[str, Any]]:
    """The recipe that the flags give, and the other arguments of `train`."""
    from p5_jax.api.train import train
    from p5_jax.model.config import T5Config
    from p5_jax.prompts.config import PromptConfig
    from p5_jax.runs.config import Recipe, TrainConfig
    from p5_jax.training.inherit import parent_of

    targets = train, T5Config, PromptConfig, TrainConfig
    read = functools.partial(settings.configure, args, "train.gin", *targets)
    rest, model, prompts, training = read()
    # A run's own config.gin names only some settings, and the defaults of the others may have changed since.
    earlier = next((run.recipe for file in args.gin_file if (run := settings.run_of(file))), None)
    if rest["initial_run_dir"] and not earlier:
        earlier = parent_of(rest["model_dir"], rest["initial_run_dir"]).recipe
    if earlier:
        inherited = {earlier.full_name(name): value for name, value in earlier.settings.items()}
        rest, model, prompts, training = read(inherited=inherited)
    return Recipe(T5Config(**model), PromptConfig(**prompts), TrainConfig(**training)), rest


def run(args: argparse.Namespace) -> None:
    from p5_jax import hosts
    from p5_jax.api.train import train

    cluster.join(args)
    if args.tfds_data_dir:
        os.environ["TFDS_DATA_DIR"] = args.tfds_data_dir
    recipe, rest = read_recipe(args)
    if not (args.gin_file or rest["initial_run_dir"]):
        raise P5Error("Name a recipe, such as --gin_file=runs/compact.gin.")
    cache_dirs = [*rest.pop("cache_dirs", ()), *filter(None, args.seqio_additional_cache_dirs.split(","))]
    profile = rest.pop("profile", False) or args.profile
    trained = train(recipe=recipe, gin_text=settings.text(), cache_dirs=cache_dirs, profile=profile, **rest)
    if hosts.is_lead():
        then = "eval" if trained.builder.data.manifest.counts["test"] else "infer --gin.INFER_OUTPUT_DIR=OUT"
        print(f"{trained.path} is trained. Next: p5 {then} --gin.MODEL_DIR={trained.path}")
