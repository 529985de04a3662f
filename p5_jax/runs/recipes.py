"""The recipes in gin/runs, for Python callers."""

from typing import Any

from p5_jax.errors import unknown
from p5_jax.runs.config import Recipe


def recipe(name: str = "compact", **settings: Any) -> Recipe:
    """A shipped recipe. `settings` change any field of T5Config, PromptConfig or TrainConfig."""
    from p5_jax.gin_files import Bindings, recipe_names  # loads gin

    if name not in recipe_names():
        raise unknown("recipe", name, recipe_names())
    fields = {macro: field for field, macro in Bindings("include 'train.gin'").macros.items()}
    bound = Bindings(f"include 'runs/{name}.gin'").values
    shipped = {fields.get(key, key).partition(".")[2]: value for key, value in bound.items()}
    return Recipe().changed(**shipped | settings)
