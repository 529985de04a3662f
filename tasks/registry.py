"""Puts a task for each family, and their mixture, into SeqIO's registries."""

import importlib
import logging
import os

import seqio
import tensorflow as tf

from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error, unknown
from p5_jax.model.pretrained import T5_SMALL, Pretrained
from p5_jax.offline import hide_gpus
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.config import SIDES
from p5_jax.prompts.mixture import MIXTURE, task_name
from p5_jax.prompts.tokenizer import Tokenizer
from p5_jax.runs.recipes import recipe
from p5_jax.runs.run import Run
from p5_jax.tasks.task import FamilyTask
from p5_jax.tasks.vocabulary import SeqioVocabulary

_log = logging.getLogger(__name__)


def register(builder: ExampleBuilder, seed: int = 0) -> None:
    """Registers p5_rating, p5_sequential ... and the mixture p5, in place of any earlier ones."""
    for name in list(seqio.TaskRegistry.names()):
        if isinstance(seqio.TaskRegistry.get(name), FamilyTask):
            seqio.TaskRegistry.remove(name)
    seqio.MixtureRegistry.remove(MIXTURE)
    mixture, vocabulary = builder.mixture, SeqioVocabulary(builder.vocabulary)
    for family in mixture.families:
        if mixture.splits(family):
            seqio.TaskRegistry.add_provider(task_name(family), FamilyTask(builder, family, vocabulary, seed))
    seqio.MixtureRegistry.add(MIXTURE, [(task_name(family), rate) for family, rate in mixture.rates.items()])


def find_tasks(
    builder: ExampleBuilder, seed: int, name: str, module: str | None, split: str
) -> dict[seqio.Task, float]:
    """Registers our tasks, imports the user's, and returns those of the named task or mixture, with rates."""
    hide_gpus(tf)
    register(builder, seed)
    if module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise P5Error(f"MIXTURE_OR_TASK_MODULE: {error}. Is it on PYTHONPATH?") from None
    if name not in (known := [*seqio.MixtureRegistry.names(), *seqio.TaskRegistry.names()]):
        raise unknown("task or mixture", name, known)
    mixture, rates = seqio.get_mixture_or_task(name), {}
    for task in seqio.get_subtasks(mixture):
        if split not in task.splits:
            raise P5Error(f"The task {task.name} has no {split} split, only {', '.join(task.splits)}.")
        if not isinstance(task, FamilyTask):
            _check_vocabulary(task, builder.vocabulary.tokenizer)
        rates[task] = mixture.get_rate(task) if isinstance(mixture, seqio.Mixture) else 1.0
    return rates


def _check_vocabulary(task: seqio.Task, tokenizer: Tokenizer) -> None:
    for side in SIDES:
        theirs = getattr(task.output_features.get(side), "vocabulary", None)
        if not (
            isinstance(theirs, seqio.SentencePieceVocabulary)
            and theirs.vocab_size >= tokenizer.pieces
            and theirs.tokenizer.id_to_piece(list(range(tokenizer.pieces))) == tokenizer.spellings
        ):
            raise P5Error(f"{task.name} must have {side} in the model's own SentencePiece vocabulary.")


def register_from_environment() -> None:
    data_dir, model_dir = os.environ.get("P5_DATA_DIR"), os.environ.get("P5_MODEL_DIR")
    if model_dir:
        run = Run(model_dir)
        if data_dir:
            run.check_data(Dataset(data_dir))
        builder, seed = run.builder, run.recipe.training.seed
    elif data_dir:
        tokenizer, seed = Pretrained(T5_SMALL).tokenizer(), 0
        builder = ExampleBuilder.build(Dataset(data_dir), recipe("paper").prompts, tokenizer)
    else:
        return
    for line in builder.mixture.left_out():
        _log.warning(line)
    register(builder, seed)
