"""Prints the tables of `similar` and `together` that `p5 eval` would, without the rest of an evaluation.

    python benchmarks/related.py RUN [--split valid] [--mates FILE]

FILE is for a synthetic shop: a CSV file of each item's ID, its planted companion's ID, and its kind.
"""

import argparse
import csv
from pathlib import Path

import numpy as np

from p5_jax.answers.answerer import Answerer
from p5_jax.answers.related import best_related, related
from p5_jax.cli import process
from p5_jax.counts.pairs import ordered_and_seen
from p5_jax.data.matching import numbers
from p5_jax.evaluation.related import baselines, related_tables
from p5_jax.evaluation.tables import in_full
from p5_jax.ragged import Ragged
from p5_jax.runs.loaded import LoadedRun

BEST_SELLERS, TOP = 200, 5


def planted(answerer: Answerer, file: Path) -> None:
    data = answerer.builder.data
    with file.open(encoding="utf-8", newline="") as text:
        ids, mate_ids, kinds = zip(*list(csv.reader(text))[1:], strict=True)
    order = np.argsort(numbers(data, "item", ids))
    mate, kind = numbers(data, "item", mate_ids)[order], np.array(kinds)[order]
    items = np.argsort(-data.popularity, kind="stable")[:BEST_SELLERS, None]
    for name, is_counted, title, share in zip(
        ("together", "similar"),
        ordered_and_seen(data),
        ("have their companion in the top 5", "of the top 5 are of the same kind"),
        (lambda top: (top == mate[items]).any(1), lambda top: kind[top] == kind[items]),
        strict=True,
    ):
        for system, scorer in {name: related(answerer, name).scores, **baselines(data, is_counted)}.items():
            top = best_related(scorer, Ragged.from_matrix(items), TOP, data.num_items).items
            print(f"{system}: {share(top).mean():.1%} {title}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--mates", type=Path)
    args = parser.parse_args()
    process.set_up()
    answerer = LoadedRun(args.run).answerer()
    print(*map(in_full, related_tables(answerer, args.split)), sep="\n\n")
    if args.mates:
        planted(answerer, args.mates)


if __name__ == "__main__":
    main()
