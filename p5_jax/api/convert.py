"""Makes a run from weights that were trained elsewhere, and writes a run for transformers."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import jax

from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error
from p5_jax.folders import check_free, new_folder
from p5_jax.model.config import T5Config
from p5_jax.model.pretrained import Pretrained
from p5_jax.prompts.fill import Prompter
from p5_jax.training.checkpoints import Checkpoints
from p5_jax.training.config import Recipe
from p5_jax.training.run import Run

_log = logging.getLogger(__name__)


def to_run(
    source: str | Path,
    data_dir: str | Path,
    model_dir: str | Path,
    recipe: Recipe | None = None,
    template_files: Sequence[str] = (),
) -> Run:
    """A run whose one checkpoint, at step 0, is `source`. The recipe says how prompts were written for it."""
    recipe = (recipe or Recipe()).with_templates(template_files)
    data, pretrained, prompts = Dataset(data_dir), Pretrained(str(source)), recipe.prompts
    check_free(Path(model_dir))
    if pretrained.is_p5:
        if "given_id" not in data.items.column_names:
            raise P5Error(
                f"{source} knows items and users by P5's own numbers, and {data.path} has none. "
                "Prepare the folder of P5's released data that it was trained on."
            )
        prompts = dataclasses.replace(prompts, item_ids="given")
        _log.info(
            "These are P5's weights, so ITEM_IDS is given. Those numbers and P5's review split both leak "
            "test records, and a prompt that is not in P5's wording is new to the model."
        )
    elif prompts.item_ids not in ("digits", "given"):
        raise P5Error(f"{source} has no item tokens. Add --gin.ITEM_IDS=digits.")
    prompter = Prompter.build(data, prompts, pretrained.tokenizer())

    # None of the recipe's additions to the model, since nothing would train their weights.
    words = recipe.model.word_embeddings if pretrained.has_words else "off"
    config = pretrained.config(T5Config(dtype=recipe.model.dtype, word_embeddings=words))
    config = dataclasses.replace(config, vocab_size=prompter.lexicon.tokenizer.size)
    weights = pretrained.weights(config)
    recipe = Recipe(config, prompts, dataclasses.replace(recipe.training, pretrained=str(source)))
    with new_folder(Path(model_dir)) as folder:
        run = Run.create(folder, recipe, config, prompter, "")
        with Checkpoints(run.checkpoint_folder, writing=True) as checkpoints:
            checkpoints.save({"weights": jax.device_put(weights)}, {"step": 0, "examples": 0, "seconds": 0.0})
    return Run(model_dir)
