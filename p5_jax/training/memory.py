"""Fits the train step into a device's memory, by accumulating gradients over microbatches."""

import contextlib
import logging
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import jax

from p5_jax import hosts
from p5_jax.device import tuning
from p5_jax.errors import P5Error
from p5_jax.training.step import Trainer

_log = logging.getLogger(__name__)
_USABLE = 0.9  # the rest is for fragmentation, queued batches and the program itself
_SMALLER = "shorten TASK_FEATURE_LENGTHS, or spread the weights over more devices, as with MESH=1,-1,1"


def device_bytes() -> int:
    """One device's limit. It is not what is free now, so that a resumed run chooses as before."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    limit, container = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), "/sys/fs/cgroup/memory.max"
    with contextlib.suppress(OSError, ValueError):
        limit = min(limit, int(Path(container).read_text("ascii")))
    return limit // jax.local_device_count()


def fit(trainer: Trainer, rows: int, widths: Mapping[str, int]) -> None:
    """Compiles the step with as few microbatches as fit, unless their number is set."""
    if trainer.config.microbatches:
        trainer.compile(rows, widths, trainer.config.microbatches)
        return
    limit, most = min(hosts.gather(device_bytes())), math.ceil(rows / trainer.row_shards)
    activations, room = most * widths["inputs"] * trainer.abstract_model.spec.width, _USABLE * limit
    start = count = _at_least(activations / tuning().microbatch_activations, most)
    while True:
        kept, working = _needs(trainer, rows, widths, count)
        if kept + working <= room:
            break
        if count == most or kept >= room:
            raise P5Error(f"Even one row at a time overflows a device's {limit / 1e9:.1f} GB: {_SMALLER}.")
        # Working memory falls no faster than a microbatch's rows do, so fewer than this cannot fit.
        least = count * working / (room - kept) if math.isfinite(working) else 2 * count
        count = _at_least(max(least, count + 1), most)
    if count > start:
        _log.info(f"NUM_MICROBATCHES is {count}, to fit a device's {limit / 1e9:.1f} GB.")


def _at_least(least: float, rows: int) -> int:
    """The fewest microbatches, from `least` up, that divide the rows."""
    return next((count for count in range(1, rows) if count >= least and rows % count == 0), rows)


@contextlib.contextmanager
def explained(trainer: Trainer) -> Iterator[None]:
    """Turns running out of memory into advice."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not _exhausted(error):
            raise
        raise P5Error(
            f"The device ran out of memory with NUM_MICROBATCHES={trainer.microbatches}. "
            f"Raise it, {_SMALLER}."
        ) from error


def _needs(trainer: Trainer, rows: int, widths: Mapping[str, int], count: int) -> tuple[float, float]:
    """Bytes on one device: the state and the batch, and what the step needs on top."""
    try:
        usage = trainer.compile(rows, widths, count).memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if not _exhausted(error):
            raise
        return 0, math.inf  # a TPU's compiler refuses what cannot fit
    if usage is None:
        return 0, 0
    kept = usage.argument_size_in_bytes + usage.output_size_in_bytes - usage.alias_size_in_bytes
    return kept, usage.temp_size_in_bytes


def _exhausted(error: Exception) -> bool:
    text = str(error).lower()
    return "out of memory" in text or bool(re.search("resource_exhausted.*(memory|allocat)", text))
