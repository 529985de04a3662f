"""Splits one published data set into two domains that share users and no item, for the transfer study.

    python benchmarks/split_domains.py DATA OUT --category Comedy  # its items are the new domain
    python benchmarks/split_domains.py DATA OUT --share 0.3        # or this share of all items

It prepares OUT/source, to train on, and OUT/target, for --gin.TRANSFER_DATA_DIR.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from p5_jax.data.dataset import INTERACTIONS, Dataset
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.paths import new_folder


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Dataset)
    parser.add_argument("out", type=Path)
    rule = parser.add_mutually_exclusive_group(required=True)
    rule.add_argument("--category")
    rule.add_argument("--share", type=float)
    args = parser.parse_args()
    data = args.data
    if args.category:
        is_new = pc.match_substring(data.items["categories"], args.category).fill_null(False).to_numpy()
    else:
        is_new = np.arange(data.num_items) < args.share * data.num_items  # the table is in hashed order
    log = pq.read_table(data.path / INTERACTIONS).drop_columns(["user", "item", "position", "split"])
    with new_folder(args.out) as folder:
        scratch = folder.parent
        sides = {"items": scratch / "items.parquet", "users": scratch / "users.parquet"}
        pq.write_table(data.items, sides["items"])
        pq.write_table(data.users, sides["users"])
        for name, rows in (("source", ~is_new[data.item]), ("target", is_new[data.item])):
            pq.write_table(log.filter(rows), scratch / "log.parquet")
            counts = prepare(
                scratch / "log.parquet", folder / name, min_count=1, split="leave-one-out", **sides
            ).manifest.counts
            print(name, counts)


if __name__ == "__main__":
    main()
