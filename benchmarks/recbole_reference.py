"""Trains RecBole's SASRec or BPR on an exported split, and writes test predictions for `p5 score`.

    p5 export DATA --to recbole --out beauty
    OTHER_VENV/bin/python benchmarks/recbole_reference.py beauty SASRec sasrec.jsonl
    p5 score DATA sasrec.jsonl

RecBole 1.2.1 needs an environment of its own, with NumPy below 2. Both models keep its default sizes
and dropout, and stop early on validation NDCG@10.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.general_recommender import BPR
from recbole.model.sequential_recommender import SASRec
from recbole.trainer import Trainer
from recbole.utils import init_logger, init_seed

SPLITS = ("train", "valid", "test")
SETTINGS = {
    "SASRec": {
        "benchmark_filename": [f"sequence-{split}" for split in SPLITS],
        "load_col": {"inter": ["user_id", "item_id", "item_id_list"]},
        "alias_of_item_id": ["item_id_list"],
        "loss_type": "CE",
        "train_neg_sample_args": None,
        "train_batch_size": 512,
        "learning_rate": 2e-3,
        "epochs": 28,  # on Beauty, validation moves by under 0.001 after the 18th
        "eval_batch_size": 1024,
        "eval_step": 2,
        "stopping_step": 2,
    },
    "BPR": {
        "benchmark_filename": list(SPLITS),
        "epochs": 120,
        "eval_batch_size": 4_000_000,
        "eval_step": 10,
        "stopping_step": 2,
    },
}


class TrimmedSASRec(SASRec):
    """The same function, without computing padding: each batch is run in groups of like length."""

    def forward(self, item_seq, item_seq_len):
        output = torch.empty(len(item_seq), self.hidden_size)
        low = 0
        for high in (2, 4, 8, 16, 32, item_seq.shape[1]):
            rows = (item_seq_len > low) & (item_seq_len <= high)
            if rows.any():
                output[rows] = super().forward(item_seq[rows, :high], item_seq_len[rows])
            low = high
        return output


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("export", type=lambda text: Path(text).resolve())
    parser.add_argument("model", choices=SETTINGS)
    parser.add_argument("predictions", type=lambda text: Path(text).resolve())
    args = parser.parse_args()
    del sys.argv[1:]  # RecBole reads them too
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # it pickles its config into its own checkpoint
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        settings = {"data_path": str(args.export.parent), "valid_metric": "NDCG@10", "metrics": ["NDCG"]}
        settings |= {"use_gpu": False, "show_progress": False, **SETTINGS[args.model]}
        config = Config(args.model, args.export.name, config_dict=settings)
        init_seed(config["seed"], True)
        init_logger(config)
        dataset = create_dataset(config)
        train, valid, test = data_preparation(config, dataset)
        model = (TrimmedSASRec if args.model == "SASRec" else BPR)(config, train.dataset)
        trainer = Trainer(config, model)
        trainer.fit(train, valid)
        model.load_state_dict(torch.load(trainer.saved_model_file)["state_dict"])
    write_predictions(
        model.eval(), test.dataset, json.loads((args.export / "ids.json").read_text()), args.predictions
    )


@torch.no_grad()
def write_predictions(model, test, ids, path):
    """Lists long enough that ten items remain when `p5 score` hides the seen ones."""
    with path.open("w") as file:
        for start in range(0, len(test), 1024):
            block = test[start : start + 1024]
            scores = model.full_sort_predict(block).view(len(block), -1)[:, 1:]  # 0 is padding
            best, items = scores.topk(min(250, scores.shape[1]))
            users, items = test.id2token("user_id", block["user_id"]), test.id2token("item_id", items + 1)
            for user, row, values in zip(users, items, best.tolist(), strict=True):
                line = {
                    "user_id": ids["users"][int(user)],
                    "items": [ids["items"][int(item)] for item in row],
                }
                file.write(json.dumps({**line, "scores": values}) + "\n")


if __name__ == "__main__":
    main()
