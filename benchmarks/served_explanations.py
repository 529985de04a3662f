"""A run's served explanations and summaries of held-out records, judged by an independent sentiment model.

    pip install -e '.[dev]' torch
    python benchmarks/served_explanations.py RUN [--split valid] [--show 100]

Each record is asked about with its own rating. Low ratings are few, so each is also asked about with the
lowest. The judge is downloaded from the model hub.
"""

import argparse

import numpy as np
import transformers

import p5_jax
from p5_jax.answers.text import grounded
from p5_jax.cli import process

JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run")
    parser.add_argument("--split", default="test")
    parser.add_argument("--show", type=int, default=0, help="print this many, chosen at random")
    args = parser.parse_args()
    process.set_up()
    recommender, judge = p5_jax.Recommender(args.run), transformers.pipeline("text-classification", JUDGE)
    builder = recommender.loaded.builder
    data, scale, rows = builder.data, builder.vocabulary.scale, builder.data.held_out(args.split)
    if "summary" in data.columns:
        bad = rows[(scale.sentiments(data.rating[rows]) < 0) & builder.fields.known("review")[rows]]
        for name, texts in (
            ("served", recommender.summarize(data.column("review").take(bad))),
            ("the reviewer's own", data.column("summary").take(bad).fill_null("").to_pylist()),
        ):
            share = np.mean([found["label"] == "NEGATIVE" for found in judge(list(map(str, texts)))])
            print(f"Summaries of {len(bad):,} bad reviews that are negative, {name}: {share:.1%}")
    rows = rows[builder.mixture.suits(builder.template("3-3"), rows, args.split)]
    users, items = (data.column(name).take(rows) for name in ("user_id", "item_id"))

    for title, ratings in (
        ("Own rating", data.rating[rows]),
        ("Lowest rating", np.full(len(rows), scale.levels[0])),
    ):
        served = recommender.explain(users, items, rating=ratings)
        praises = np.array(
            [found["label"] == "POSITIVE" for found in judge(list(map(str, served)), batch_size=64)]
        )
        rated = scale.sentiments(ratings)
        own_item = [
            any(x["item_id"] == item for x in one.evidence)
            for one, item in zip(served, items.to_pylist(), strict=True)
        ]
        shares = {
            "distinct": len(set(served)) / len(served),
            "grounded": np.nanmean(grounded(builder, data.item[rows], served)),
            "with evidence on the item itself": np.mean(own_item),
            "written by the model": np.mean([bool(one.evidence) and not one.quoted for one in served]),
            "quoted": np.mean([one.quoted for one in served]),
            "stock": np.mean([not one.evidence for one in served]),
        }
        for name, sentiment in (("low", -1), ("high", 1)):
            if count := (rated == sentiment).sum():
                shares[f"agrees, {count} {name}"] = np.mean(praises[rated == sentiment] == (sentiment > 0))
        print(
            f"{title}, {len(rows):,} records:", *(f"{name} {x:.1%}" for name, x in shares.items()), sep="\n  "
        )
        if title == "Own rating":
            for at in np.random.default_rng(0).permutation(len(rows))[: args.show]:
                evidence = " | ".join(one["text"] for one in served[at].evidence)
                print(f"{ratings[at]:g}  {served[at]}  [{'quoted' if served[at].quoted else evidence}]")


if __name__ == "__main__":
    main()
