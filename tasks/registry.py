"""Puts a task for each family, and their mixture, into SeqIO's registries."""

import logging
import os

import seqio

from p5_jax.data.dataset import Dataset
from p5_jax.model.pretrained import T5_SMALL, Pretrained
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.config import PromptConfig
from p5_jax.prompts.mixture import MIXTURE, task_name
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


def register_from_environment() -> None:
    data_dir, model_dir = os.environ.get("P5_DATA_DIR"), os.environ.get("P5_MODEL_DIR")
    if model_dir:
        run = Run(model_dir)
        if data_dir:
            run.check_data(Dataset(data_dir))
        builder, seed = run.builder, run.recipe.training.seed
    elif data_dir:
        builder, seed = (
            ExampleBuilder.build(Dataset(data_dir), PromptConfig(), Pretrained(T5_SMALL).tokenizer()),
            0,
        )
    else:
        return
    for line in builder.mixture.left_out():
        _log.warning(line)
    register(builder, seed)
