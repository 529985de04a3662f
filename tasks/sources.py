"""A SeqIO task or mixture as the feed's sources."""

import logging
from collections.abc import Iterator, Sequence

import seqio

from p5_jax.errors import P5Error
from p5_jax.feeds.sources import FamilySource, Source
from p5_jax.prompts import examples
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.examples import Examples
from p5_jax.ragged import Ragged
from p5_jax.runs.config import TrainConfig
from p5_jax.tasks.registry import find_tasks
from p5_jax.tasks.task import BLOCK, FamilyTask

_log = logging.getLogger(__name__)


def task_sources(
    builder: ExampleBuilder, config: TrainConfig, cache_dirs: Sequence[str]
) -> dict[Source, float]:
    """Each task with its rate. Our own skip tf.data, and are filled by the function that they would call."""
    seqio.add_global_cache_dirs(cache_dirs)
    rates = find_tasks(builder, config.seed, config.mixture, config.mixture_module, "train")
    for task in rates:
        if config.use_cached and task.supports_caching and not task.cache_dir:
            raise P5Error(f"USE_CACHED_TASKS: no folder in --seqio_additional_cache_dirs holds {task.name}.")
        if task.requires_caching and not config.use_cached:
            raise P5Error(f"The task {task.name} can only be read from its cache. Set USE_CACHED_TASKS.")
        if config.use_cached and isinstance(task, FamilyTask):
            task.cached_source("train")  # which refuses a stale cache. A fresh one has just our records.
    families, seed = builder.mixture.rates, config.seed
    ours = {task.family: rate for task, rate in rates.items() if isinstance(task, FamilyTask)}
    if absent := [family for family in families if family not in ours]:
        _log.warning(
            f"{config.mixture} has none of our {', '.join(absent)} prompts, but validation and reports "
            "take them for trained. Name the families that it has in PromptConfig.families."
        )
    sources: dict[Source, float] = {FamilySource(builder, x, seed): ours[x] for x in families if x in ours}
    theirs = [task for task in rates if not isinstance(task, FamilyTask)]
    return sources | {TaskSource(builder, task, config): rates[task] for task in theirs}


class TaskSource:
    """A user's own task. It can only be read in order, so it must give the same stream for a seed."""

    _waiting: Examples  # those from number `_place` on

    def __init__(self, builder: ExampleBuilder, task: seqio.Task, config: TrainConfig) -> None:
        self._builder, self._task, self._config = builder, task, config
        self._open(0)

    def between(self, start: int, stop: int) -> Examples:
        if start < self._place:
            self._open(start)
        while self._place + len(self._waiting["inputs"]) < stop:
            self._drop_before(start)
            self._waiting = examples.stack([self._waiting, next(self._blocks)])
        self._drop_before(start)
        return examples.take(self._waiting, slice(stop - start))

    def _open(self, start: int) -> None:
        self._blocks, self._place = self._read(start), start
        self._waiting = next(self._blocks)

    def _drop_before(self, start: int) -> None:
        count = min(start - self._place, len(self._waiting["inputs"]))
        self._waiting, self._place = examples.take(self._waiting, slice(count, None)), self._place + count

    def _read(self, start: int) -> Iterator[Examples]:
        # Made anew, since a dataset that is read again is shuffled in another order.
        options = {"use_cached": self._config.use_cached, "seed": self._config.seed, "num_epochs": None}
        dataset = self._task.get_dataset(self._builder.config.lengths, "train", **options)
        pairs = dataset.skip(start).map(lambda x: (x["inputs"], x["targets"]))
        for sides in pairs.padded_batch(BLOCK, padding_values=-1).as_numpy_iterator():
            inputs, targets = (Ragged.from_matrix(side, side >= 0) for side in sides)
            vocabulary = self._builder.vocabulary
            features = examples.encoder_features(vocabulary, inputs)
            yield features | {"targets": targets} | examples.no_prefixes(vocabulary, len(inputs))
        raise P5Error(f"The task {self._task.name} has no training examples.")
