"""Prints a seeded random sample of a data set's (feature, explanation) pairs, to be read and judged."""

import argparse
import random

from p5_jax.data.dataset import Dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--size", type=int, default=100)
    args = parser.parse_args()
    data = Dataset(args.data)
    rows = zip(data.column("feature").to_pylist(), data.column("explanation").to_pylist(), strict=True)
    pairs = [pair for pair in rows if pair[1]]
    for number, (feature, explanation) in enumerate(random.Random(args.seed).sample(pairs, args.size), 1):
        print(f"{number:3} {feature}: {explanation}")


if __name__ == "__main__":
    main()
