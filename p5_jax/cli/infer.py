"""Write top items or other answers. gin/infer.gin lists the macros; docs/decoding.md is the manual."""

import argparse

from p5_jax.cli import settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    settings.add_gin_flags(parser)
    parser.add_argument("--shard_id", type=int, metavar="N", help="write only this one of NUM_SHARDS, from 0")


def run(args: argparse.Namespace) -> None:
    from p5_jax.api.infer import infer

    (options,) = settings.configure(args, "infer.gin", infer)
    first, *others = infer(**{"shard": args.shard_id} | options)
    print(f"The answers are in {first}" + (f" and {len(others):,} more shards" if others else ""))
