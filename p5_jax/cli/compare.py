"""Compare evaluated runs with the first. Runs that differ only in their seed are averaged."""

import argparse

from p5_jax.paths import as_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=as_path, metavar="RUN", help="a run, or an evaluation's folder")
    add("--format", choices=("text", "csv", "latex"), default="text", help="csv has every metric")


def run(args: argparse.Namespace) -> None:
    from p5_jax.evaluation import compare

    writers = {"text": compare.as_text, "csv": compare.as_csv, "latex": compare.as_latex}
    print(writers[args.format](compare.compare(args.runs)))
