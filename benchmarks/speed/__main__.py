"""Times this project and its peers in one run, on the same real examples. docs/speed.md has the figures.

    pip install -e '.[dev,benchmarks]' torch
    python -m benchmarks.speed --reviews DATA_WITH_TEXT --sequences BEAUTY_DATA --run COMPACT_RUN [WORK ...]

On a GPU it uses bfloat16, larger batches and torch.compile, and leaves out CTranslate2 and the feeds.
"""

import argparse
import os

from p5_jax.cli import process

WORKS = ("train", "train-small", "train-compact", "top", "greedy", "greedy-small", "feeds")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("works", nargs="*", default=WORKS, metavar="WORK", help=", ".join(WORKS))
    add("--reviews", required=True, metavar="DATA", help="prepared data with ratings and reviews")
    add("--sequences", required=True, metavar="DATA", help="prepared data for the ranking work")
    add("--run", metavar="RUN", help="a compact run, to time `p5 infer` on")
    add("--model", default="google-t5/t5-small", help="a hub name or folder, for all but the small recipe")
    add("--small-model", default="google/flan-t5-small", help="likewise, for the small recipe")
    add("--scale", type=float, default=1.0, help="multiplies the number of examples")
    add("--profile", metavar="FOLDER", help="write a trace of our side")
    args = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the device
    process.set_up()
    process.reuse_memory()  # for the peers too

    from benchmarks.speed import decoding, feeds, training
    from benchmarks.speed.bench import Bench
    from p5_jax import recipe

    bench, small = Bench(args.scale, args.profile), recipe("small", pretrained=args.small_model)
    works = {
        "train": lambda: training.pretrained(bench, args.reviews, args.model),
        "train-small": lambda: training.small(bench, args.reviews, small),
        "train-compact": lambda: training.compact(bench, args.sequences),
        "top": lambda: decoding.top(bench, args.sequences, args.model, args.run),
        "greedy": lambda: decoding.greedy(bench, args.reviews, recipe("paper", pretrained=args.model), "3-9"),
        "greedy-small": lambda: decoding.greedy(bench, args.reviews, small, "3-13"),
        "feeds": lambda: None if bench.gpu else feeds.compare(bench, args.sequences, args.model),
    }
    for work in args.works:
        works[work]()


main()
