"""Show a data set's tasks, token lengths, leak audit and sample prompts, under a recipe or a run's own."""

import argparse

from p5_jax.cli import settings
from p5_jax.cli.train import read_recipe
from p5_jax.errors import P5Error
from p5_jax.paths import as_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a prepared data set, or a run")
    parser.add_argument("--samples", type=int, default=2, metavar="N", help="prompts shown for each task")
    settings.add_gin_flags(parser)
    parser.epilog = "With no --gin_file, the recipe is runs/compact.gin."


def run(args: argparse.Namespace) -> None:
    from p5_jax.api.inspect import describe
    from p5_jax.data.dataset import Dataset
    from p5_jax.runs.run import RUN_FILE, Run
    from p5_jax.training.setup import new_builder

    if (as_path(args.data) / RUN_FILE).is_file():
        if args.gin_file or args.gin or args.gin_bindings:
            raise P5Error(f"{args.data} is a run, which has its own settings. Leave out the gin flags.")
        builder = Run(args.data).builder
    else:
        args.gin_file = args.gin_file or ["runs/compact.gin"]
        args.gin += [f"DATA_DIR={args.data!r}", "MODEL_DIR=unused"]
        recipe, rest = read_recipe(args)
        recipe = recipe.with_templates(rest["template_files"])
        builder = new_builder(Dataset(args.data), recipe)
    print(describe(builder, args.samples))
