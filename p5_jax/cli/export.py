"""Write a prepared data set's split in another library's format."""

import argparse

from p5_jax.paths import as_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--to", choices=("recbole",), required=True)
    parser.add_argument("--out", type=as_path, required=True, metavar="FOLDER")


def run(args: argparse.Namespace) -> None:
    from p5_jax.data.dataset import Dataset
    from p5_jax.evaluation.recbole import export

    export(Dataset(args.data), args.out)
    print(f"Wrote {args.out}")
