"""Trains RecTools' SASRec or HSTU on a prepared data set, and prints NDCG@10 against training time.

    OTHER_VENV/bin/python benchmarks/rectools_reference.py DATA hstu hstu.jsonl [--device cuda] > curve.jsonl
    p5 score DATA hstu.jsonl

RecTools 0.19 needs an environment of its own: Python 3.12, `rectools[torch]` and `pyarrow<21`.
Each line of output is an epoch. Its times leave out the measuring, and its figures hide seen items.
The file gets the test lists of the best epoch on validation.

SASRec has the settings of the eSASRec benchmark (Tikhonovich et al., RecSys 2025) for MovieLens-1M, or for
Amazon's data where histories are short. HSTU has those of RecTools' tutorial, which covers only MovieLens,
so short histories change only its length. Where the data has times, HSTU is told each target's, as published.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytorch_lightning as lightning
from rectools.dataset import Dataset
from rectools.dataset.context import get_context
from rectools.models import HSTUModel, SASRecModel
from rectools.models.nn.item_net import IdEmbeddingsItemNet

SPLITS = ("train", "valid", "test")
CUTOFF, SEED, PATIENCE = 10, 32, 50
SHARED = {
    "loss": "sampled_softmax",
    "lr": 1e-3,
    "batch_size": 128,
    "item_net_block_types": (IdEmbeddingsItemNet,),
}
HSTU = {"n_factors": 50, "n_negatives": 128, "dropout_rate": 0.2, "n_heads": 1, "n_blocks": 2}
SASREC = {"n_factors": 64, "n_negatives": 256, "dropout_rate": 0.1, "n_heads": 1, "n_blocks": 2}
MODELS = {"sasrec": SASREC, "hstu": HSTU, "hstu-large": HSTU | {"n_heads": 2, "n_blocks": 8}}
SHORT_SASREC = {"n_factors": 256, "dropout_rate": 0.2, "n_blocks": 1}
SHORT_HISTORY = 50


def read_log(folder):
    """The targets, in RecTools' columns, and whether they have times. It sorts them stably by time."""
    log = pd.read_parquet(folder / "interactions.parquet")
    log = log[log["target"]] if "target" in log else log
    if has_times := "timestamp" in log:
        moments = log["timestamp"].dt.tz_localize(None).groupby(log["user"]).cummax()
    else:
        moments = pd.to_datetime(log["position"], unit="s")
    return log[["user_id", "item_id", "split"]].assign(datetime=moments, weight=1.0), has_times


def make_model(name, is_short, has_times, **others):
    settings = SHARED | MODELS[name] | others | {"session_max_len": SHORT_HISTORY if is_short else 200}
    if name == "sasrec":
        return SASRecModel(**settings | (SHORT_SASREC if is_short else {}))
    return HSTUModel(
        relative_time_attention=has_times, lightning_module_kwargs={"logits_t": 0.05}, **settings
    )


class HeldOut:
    """A split's targets, and the rows before them."""

    def __init__(self, log, split):
        self.targets = log[log["split"] == split]
        self._earlier = Dataset.construct(log[log["split"].isin(SPLITS[: SPLITS.index(split)])])

    def lists(self, model):
        context = get_context(self.targets.drop(columns="split")) if model.require_recommend_context else None
        users = self.targets["user_id"].unique()
        return model.recommend(
            users, self._earlier, CUTOFF, filter_viewed=True, on_unsupported_targets="ignore", context=context
        )

    def ndcg(self, lists):
        """A target with no list, or an item that training lacks, counts as a miss."""
        ranks = self.targets.merge(lists, on=["user_id", "item_id"])["rank"].to_numpy()
        return float((1 / np.log2(ranks + 1)).sum() / len(self.targets))


class Curve:
    """Measures a model after each epoch, with the clocks stopped."""

    def __init__(self, model, log, args):
        self._model, self._args = model, args
        self._valid, self._test = HeldOut(log, "valid"), HeldOut(log, "test")
        self._best, self._spent, self._start = (-1.0, 0), np.zeros(2), self._clocks()

    @staticmethod
    def _clocks():
        return np.array([time.perf_counter(), time.process_time()])

    def after_epoch(self, trainer, module):
        self._spent += self._clocks() - self._start
        model, epoch = self._model, trainer.current_epoch + 1
        line = dict(zip(("seconds", "cpu_seconds"), self._spent.round(1).tolist(), strict=True))
        if self._args.batches:
            print(
                json.dumps({**line, "batches": trainer.global_step, "of": len(trainer.train_dataloader)}),
                flush=True,
            )
            trainer.should_stop = True
            return
        model.is_fitted = True  # or it refuses to recommend until the last epoch
        valid, lists = self._valid.ndcg(self._valid.lists(model)), self._test.lists(model)
        line |= {"valid": round(valid, 5), "test": round(self._test.ndcg(lists), 5)}
        print(json.dumps({"epoch": epoch, **line, "told_time": model.require_recommend_context}), flush=True)
        if valid > self._best[0]:
            self._best = valid, epoch
            ranked = lists.groupby("user_id").agg(items=("item_id", list), scores=("score", list))
            ranked.reset_index().to_json(self._args.predictions, orient="records", lines=True)
        trainer.should_stop = epoch - self._best[1] >= PATIENCE or line["seconds"] > 60 * self._args.minutes
        module.train()
        self._start = self._clocks()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--epochs", type=int, help="default: 100, or 200 for short histories")
    parser.add_argument("--minutes", type=float, default=np.inf, help="stop after the epoch that passes this")
    parser.add_argument("--batches", type=int, help="only time this many batches of the first epoch")
    args = parser.parse_args()
    lightning.seed_everything(SEED, verbose=False)
    log, has_times = read_log(args.data)
    train = log[log["split"] == "train"]
    is_short = train.groupby("user_id").size().mean() < SHORT_HISTORY

    def trainer():
        return lightning.Trainer(
            accelerator=args.device,
            devices=1,
            max_epochs=args.epochs or (200 if is_short else 100),
            limit_train_batches=args.batches,
            callbacks=[
                lightning.callbacks.LambdaCallback(on_train_epoch_end=lambda *x: curve.after_epoch(*x))
            ],
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )

    model = make_model(
        args.model, is_short, has_times, get_trainer_func=trainer, recommend_torch_device=args.device
    )
    dataset = Dataset.construct(train)
    curve = Curve(model, log, args)
    model.fit(dataset)


if __name__ == "__main__":
    main()
