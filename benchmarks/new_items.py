"""Hides a tenth of the items from training, adds them by their text, and ranks them beside TF-IDF.

    python benchmarks/new_items.py DATA OUT [--split valid]

The records scored are the split's whose target was hidden. OUT keeps the run, and is reused.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import p5_jax
from p5_jax import keyed_random
from p5_jax.answers.metrics import Outcomes, ranks
from p5_jax.cli import process
from p5_jax.counts.item_text import TEXT_COLUMNS
from p5_jax.counts.rules import Rules, recent
from p5_jax.data.dataset import INTERACTIONS, Dataset
from p5_jax.decoding.predictor import Ranking
from p5_jax.ragged import Ragged


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Dataset)
    parser.add_argument("out", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--steps", type=int, help="by default, the recipe's")
    args = parser.parse_args()
    process.set_up()
    process.reuse_memory()
    data, hidden = args.data, keyed_random.uniform(np.arange(args.data.num_items), "hidden") < 0.1
    items = data.items.select(
        ["item_id", *(name for name in TEXT_COLUMNS if name in data.items.column_names)]
    )
    if not (args.out / "data").exists():
        log = pq.read_table(data.path / INTERACTIONS, columns=["user_id", "item_id", "timestamp"])
        p5_jax.prepare(
            log.filter(~hidden[data.item]),
            args.out / "data",
            items=items.filter(~hidden),
            split="leave-one-out",
        )
    recommender = p5_jax.Recommender(
        p5_jax.train(args.out / "data", args.out / "run", p5_jax.recipe(steps=args.steps)).path
    )
    recommender.add_items(items.filter(hidden))

    rows = data.rows(args.split)
    rows = rows[hidden[data.item[rows]]]
    ids, starts = items["item_id"].to_numpy(), data.offsets[data.user[rows]]
    history = Ragged(data.item, starts, data.history_end[rows] - starts)
    text = Rules(data).by_text(recent(history, data.num_items))
    text[history.row_numbers(), history.flat()] = -np.inf
    histories, number = (
        [ids[row].tolist() for row in history.tolist()],
        {item: n for n, item in enumerate(ids)},
    )
    print(f"{hidden.sum():,} hidden items, {len(rows):,} records. NDCG@10:")
    for title, among in (("among the hidden items", hidden), ("among all items", np.ones_like(hidden))):
        systems = {
            "TF-IDF": (np.broadcast_to(np.flatnonzero(among), (len(rows), among.sum())), text[:, among])
        }
        for name, prior in (("the model alone", False), ("with the prior", True)):
            found = recommender.recommend(
                history=histories, k=11, allowed=ids[among], hide_seen=True, prior=prior
            )
            systems[name] = (
                np.array([[number[i] for i in one.items] for one in found]),
                np.array([one.scores for one in found]),
            )
        for name, scored in systems.items():
            figure = Outcomes(data.user[rows], {"rank": ranks(Ranking(*scored), data.item[rows])}).figures()[
                "NDCG@10"
            ]
            print(f"  {title}, {name}: {figure['value']:.4f} ±{figure['high'] - figure['value']:.4f}")


if __name__ == "__main__":
    main()
