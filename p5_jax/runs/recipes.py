"""The shipped recipes, for callers without gin. A test holds each equal to its file in gin/runs."""

from typing import Any

from p5_jax.errors import unknown
from p5_jax.prompts.templates import SHIPPED_FILES
from p5_jax.runs.config import Recipe

_ADDITIONS = {
    **dict.fromkeys(("recency", "rating_prior", "item_text", "item_shortcuts", "item_leads"), True),
    "item_samples": 2048,
    "item_ids": "auto",
    "rates": {"rating": 0.3, "explanation": 0.5, "review": 0.5, "direct": 0.1, "request": 0.25},
    "templates": SHIPPED_FILES,
    "every_prefix": True,
    "max_history": 20,
    "train_candidates": 10,
    "separators": (),
    "rating_noise": False,
    "word_dropout": 0.2,
    "word_noise": 0.1,
    "weights": {**{f"2-{number}": 0.1 for number in range(7, 13)}, "2-14": 24, "5-9": 8, "5-10": 2},
    "prior": True,
    "validations": 5,
    "patience": 2,
    "validation_users": 5000,
}
_COMPACT = {
    **{"width": 128, "heads": 2, "mlp_size": 256, "encoder_layers": 2, "decoder_layers": 1},
    **{"tied_head": False, "attention_dropout": False, "lengths": {"inputs": 128, "targets": 32}},
    **{"learning_rate": 2e-3, "epochs": 4, "min_steps": 2000, "weight_decay": 0.3},
}
_SMALL = {
    **_ADDITIONS,
    **{"pretrained": "google/flan-t5-small", "feed": "seqio", "lengths": {"inputs": 192, "targets": 32}},
    "rates": {
        "rating": 0.5,
        "sequential": 1.5,
        "explanation": 2,
        "review": 1.25,
        "direct": 0.1,
        "request": 0.5,
    },
    **{"dtype": "mixed", "attention_dropout": False, "word_dropout": 0.1, "word_noise": 0.05},
    **{"learning_rate": 3e-4, "item_learning_rate": 3e-3, "frozen_vocabulary": True},
    **{"epochs": 3, "validations": 3, "validation_users": 1500},
}
_PAPER = {"pretrained": "google-t5/t5-small", "feed": "seqio", "seed": 2022, "batch_size": 32}
RECIPES: dict[str, dict[str, Any]] = {
    "compact": {**_ADDITIONS, **_COMPACT},
    "small": _SMALL,
    "base": {**_SMALL, "pretrained": "google/flan-t5-base", "learning_rate": 2e-4},
    "paper": {**_PAPER, "word_embeddings": "normal"},
}


def recipe(name: str = "compact", **settings: Any) -> Recipe:
    """A shipped recipe. `settings` change any field of T5Config, PromptConfig or TrainConfig."""
    if name not in RECIPES:
        raise unknown("recipe", name, RECIPES)
    return Recipe().changed(**RECIPES[name] | settings)
