"""Train and evaluate the compact recipe on a small synthetic shop. Nothing is downloaded."""

import argparse
import contextlib
import tempfile
from pathlib import Path

from p5_jax.cli import ask as ask_command
from p5_jax.cli import eval as eval_command
from p5_jax.cli import settings
from p5_jax.cli.train import read_recipe
from p5_jax.paths import check_free

_PROMPTS = ("1-6", "2-3", "2-13", "3-9", "4-1", "4-2", "5-5", "5-9")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FOLDER", help="keep the data and the run here; default: nowhere")
    settings.add_gin_flags(parser)


def run(args: argparse.Namespace) -> None:
    with (
        contextlib.nullcontext(args.out)
        if args.out
        else tempfile.TemporaryDirectory(prefix="p5-demo-") as out
    ):
        _demo(args, Path(out))
    print("\nThis data was synthetic, with tastes planted in it. For real data, start with:")
    print("  p5 prepare YOUR_LOG --items YOUR_ITEMS --out DATA")
    print("  p5 train --gin_file=runs/compact.gin --gin.DATA_DIR=DATA --gin.MODEL_DIR=RUN")


def _demo(args: argparse.Namespace, folder: Path) -> None:
    from p5_jax.api.evaluate import evaluate
    from p5_jax.api.recommender import Recommender
    from p5_jax.api.train import train
    from p5_jax.data.prepare.pipeline import prepare
    from p5_jax.data.synthetic import write_shop
    from p5_jax.evaluation.tables import summary

    check_free(folder)
    args.gin_file = ["runs/demo.gin", *args.gin_file]
    args.gin += [f"DATA_DIR={str(folder / 'data')!r}", f"MODEL_DIR={str(folder / 'run')!r}"]
    recipe, rest = read_recipe(args)
    reviews, items = write_shop(folder / "shop")
    counts = prepare(reviews, folder / "data", items=items).manifest.counts
    print(f"Made a synthetic shop of {counts['users']} users and {counts['items']} items.", flush=True)
    recommender = Recommender(train(recipe=recipe, gin_text=settings.text(), **rest).path)
    loaded = recommender.loaded
    results = evaluate(loaded, prompts=_PROMPTS)
    if args.out:
        eval_command.show(results)
    else:
        print(f"\n{summary(results['tables'])}")

    data = loaded.builder.data
    row = int(data.rows("test")[0])
    names = ("user_id", "item_id", "feature", "review")
    user, item, feature, review = (data.column(name)[row].as_py() for name in names)
    for question in (
        f"Which item comes next for user_{user}?",
        f"How many stars will user_{user} give item_{item}?",
        f"Mention the feature {feature} and explain the 5 stars that user_{user} gave item_{item}",
        f"Summarize this review by user_{user}: {review}",
    ):
        print(f"\n> {question}\n{ask_command.as_text(loaded, recommender.ask(question, k=3))}")
