"""Make a run from P5's or T5X's weights, or write a run for transformers. docs/weights.md is the manual."""

import argparse

from p5_jax.cli import settings
from p5_jax.cli.train import read_recipe
from p5_jax.errors import P5Error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a run; or a .pth file, a T5X checkpoint or a transformers model")
    add("--to", choices=("hf", "run"), required=True)
    add("--out", required=True, metavar="FOLDER")
    add("--checkpoint", help="for hf: best (the default), latest, or a step")
    add("--with-users", action="store_true", help="for hf: also write the table of users' IDs")
    settings.add_gin_flags(parser)


def run(args: argparse.Namespace) -> None:
    from p5_jax.api import convert
    from p5_jax.runs.loaded import LoadedRun

    if args.to == "run":
        if args.checkpoint or args.with_users:
            raise P5Error("--checkpoint and --with-users go with --to hf.")
        args.gin.append(f"MODEL_DIR={args.out!r}")
        recipe, rest = read_recipe(args)
        if rest.pop("inherit_weights"):
            raise P5Error("The weights come from SOURCE, so leave out INHERIT_WEIGHTS.")
        made = convert.to_run(args.source, recipe=recipe, **rest)
        print(f"Wrote {made.path}. Next: p5 eval --gin.MODEL_DIR={made.path}")
        return
    if args.gin or args.gin_file or args.gin_bindings:
        raise P5Error("Gin settings go with --to run. A run has its own.")
    left_out = convert.to_hf(LoadedRun(args.source, args.checkpoint or "best"), args.out, args.with_users)
    users = "with the users' IDs" if args.with_users else "with no user's ID (--with-users adds them)"
    print(f"Wrote {args.out}, {users}. Its README.md shows how to load it.", *left_out, sep="\n")
