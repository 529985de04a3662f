"""Makes a run from weights that were trained elsewhere, and writes a run for transformers."""

import logging
from collections.abc import Sequence
from pathlib import Path

import jax

from p5_jax.answers.quotes import is_quotable
from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error
from p5_jax.model.config import ModelSpec, T5Config
from p5_jax.model.formats import hf_folder
from p5_jax.model.pretrained import Pretrained
from p5_jax.paths import as_path, check_free, new_folder
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.item_ids import scheme_named
from p5_jax.runs.checkpoints import UNTRAINED, Checkpoint, Checkpoints
from p5_jax.runs.config import Recipe
from p5_jax.runs.loaded import LoadedRun
from p5_jax.runs.run import Run
from p5_jax.training.inherit import Parent
from p5_jax.training.interrupts import full_disk_explained

_log = logging.getLogger(__name__)


def to_run(
    source: str | Path,
    data_dir: str | Path,
    model_dir: str | Path,
    recipe: Recipe | None = None,
    template_files: Sequence[str] = (),
    initial_run_dir: str | Path | None = None,
) -> Run:
    """A run whose one checkpoint, at step 0, is `source`.

    The recipe says how prompts were written for it; by default, as in the paper. If it was trained on the
    SeqIO mixture of a run, name that as `initial_run_dir`, for its vocabulary, IDs and prompts.
    """
    parent = None if initial_run_dir is None else Parent.at(initial_run_dir)
    recipe = (recipe or (parent.recipe if parent else Recipe())).with_templates(template_files)
    data, pretrained, path = Dataset(data_dir), Pretrained(str(source)), as_path(model_dir)
    check_free(path)
    if pretrained.is_p5:
        if "given_id" not in data.items.column_names:
            raise P5Error(
                f"{source} knows items and users by P5's own numbers, and {data.path} has none. "
                "Prepare the folder of P5's released data that it was trained on."
            )
        recipe = recipe.changed(item_ids="given")
        _log.info(
            "These are P5's weights, so ITEM_IDS is given. Those numbers and P5's review split both leak "
            "test records, and a prompt that is not in P5's wording is new to the model."
        )
    elif scheme_named(recipe.prompts.item_ids, data).is_token:
        raise P5Error(f"{source} has no item tokens. Add --gin.ITEM_IDS=digits.")
    if parent:
        builder = parent.new_builder(data, recipe)
    else:
        builder = ExampleBuilder.build(data, recipe.prompts, pretrained.tokenizer())

    # None of the recipe's additions to the model, since nothing would train their weights.
    words = recipe.model.word_embeddings if pretrained.has_words else "off"
    config = T5Config(dtype=recipe.model.dtype, word_embeddings=words)
    spec = ModelSpec.of(pretrained.spec(config), vocab_size=builder.vocabulary.tokenizer.size)
    weights = pretrained.weights(spec)
    settings = {name: getattr(spec, name) for name in vars(config)}
    recipe = recipe.changed(**settings, pretrained=str(source), prior=False)
    with full_disk_explained(path, "Make room, and convert again."), new_folder(path) as folder:
        run = Run.create(folder, recipe, spec, builder, "")
        with Checkpoints(run, writing=True) as checkpoints:
            checkpoints.save({"weights": jax.device_put(weights)}, Checkpoint(UNTRAINED))
    return Run(model_dir)


def to_hf(loaded: LoadedRun, folder: str | Path, with_users: bool = False) -> list[str]:
    """Writes a folder that transformers loads, and returns a line for each thing that it cannot carry."""
    left_out = [
        "Decoding is transformers' own: it is not held to the catalogue or to a list, seen items are not "
        "hidden, a rating is the likeliest one and not the expected one, and long prompts are not cut."
    ]
    if any(is_quotable(t) or t.request_field for t in loaded.builder.mixture.trained.values()):
        left_out.append(
            "Text and requests in words get the model's own answers: no evidence is retrieved, nothing is "
            "quoted, and a request's words are not matched to items."
        )
    if loaded.run.spec.has_events:
        left_out.append("A history can hold only target events, and not the others that this run also reads.")
    if loaded.calibration.prior:
        left_out.append(
            "The prior, which this run adds to the model's scores, is left out. Rankings and ratings are "
            "the model's alone, which did worse on validation."
        )
    mixture = loaded.builder.mixture
    ranking = mixture.ranking_prompt(named=False) or mixture.ranking_prompt()
    sample = ranking or next(iter(mixture.trained.values()))
    with new_folder(as_path(folder)) as partial:
        hf_folder.write(partial, loaded.model(), loaded.builder, sample, loaded.step, left_out, with_users)
    return left_out
