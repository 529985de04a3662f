"""Make a run from P5's or T5X's weights, or write a run for transformers. docs/weights.md is the manual."""

import argparse
from pathlib import Path

from p5_jax.cli import settings
from p5_jax.cli.train import read_recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a run; or a .pth file, a T5X checkpoint or a transformers model")
    add("--to", choices=("run",), required=True)
    add("--out", type=Path, required=True, metavar="FOLDER")
    settings.add_gin_flags(parser)


def run(args: argparse.Namespace) -> None:
    from p5_jax.api import convert

    args.gin.append(f"MODEL_DIR={args.out}")
    recipe, rest = read_recipe(args)
    made = convert.to_run(args.source, recipe=recipe, **rest)
    print(f"Wrote {made.path}. Next: p5 eval --gin.MODEL_DIR={made.path}")
