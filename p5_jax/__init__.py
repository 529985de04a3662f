"""P5 in JAX: one prompted T5 for five families of recommendation tasks. docs/python.md is the manual.

Each name is imported when it is first used, so that importing the package costs nothing.
"""

import importlib
import logging
from typing import TYPE_CHECKING, Any

from p5_jax.errors import P5Error

if TYPE_CHECKING:
    from p5_jax.api.evaluate import evaluate
    from p5_jax.api.infer import infer
    from p5_jax.api.recommender import Recommendation, Recommender, Sentence
    from p5_jax.api.train import train
    from p5_jax.data.prepare.pipeline import prepare
    from p5_jax.runs.config import Recipe
    from p5_jax.runs.recipes import recipe

_HOMES = {
    **{name: f"api.{name}" for name in ("evaluate", "infer", "train")},
    **dict.fromkeys(("Recommendation", "Recommender", "Sentence"), "api.recommender"),
    **{"prepare": "data.prepare.pipeline", "Recipe": "runs.config", "recipe": "runs.recipes"},
}
__all__ = ["P5Error", "Recipe", "Recommendation", "Recommender", "Sentence"]
__all__ += ["evaluate", "infer", "prepare", "recipe", "train"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'p5_jax' has no attribute {name!r}")
    # Orbax logs as it loads, and absl then configures the root logger unless that has a handler.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        return getattr(importlib.import_module(f"p5_jax.{_HOMES[name]}"), name)
    finally:
        logging.root.removeHandler(placeholder)
