"""How long a run is, and how batches reach its loop."""

import contextlib
import dataclasses
import math
import queue
import threading
from collections.abc import Iterator

import numpy as np

from p5_jax.device import tuning
from p5_jax.errors import P5Error
from p5_jax.feeds.feed import Feed, HostShare
from p5_jax.feeds.packing import Batch
from p5_jax.runs.config import Length, TrainConfig

_AIMED_STEPS = 2500  # an automatic batch grows with the data, to keep training about this long
_LEAST_ROWS, _TUNED_ROWS = 16, 64  # the recipes' learning rates suit batches up to the second
_MOST_RATE_FACTOR = 3
_AHEAD_BYTES, _AHEAD_BATCHES = 1 << 27, 256  # feeds pack in bursts, which the queue must outlast


def run_length(config: TrainConfig, rows_per_epoch: float, row_shards: int) -> Length:
    total, unit = config.epochs * rows_per_epoch, row_shards * (config.microbatches or 1)
    if config.batch_size and config.batch_size % unit:
        raise P5Error(f"BATCH_SIZE must be a multiple of {unit}: data x fsdp devices x NUM_MICROBATCHES.")
    automatic = int(
        np.clip(2 ** round(math.log2(total / _AIMED_STEPS)), _LEAST_ROWS, tuning().most_rows * row_shards)
    )
    rows = config.batch_size or -(-automatic // unit) * unit
    # A larger batch's gradient is less noisy, so Adam can take a step that is longer by the square root.
    factor = 1.0 if config.batch_size else float(np.clip((rows / _TUNED_ROWS) ** 0.5, 1, _MOST_RATE_FACTOR))
    return Length(rows, max(config.min_steps, math.ceil(total / rows)), round(factor, 2))


def own_batches(feed: Feed, rows: int, step: int, share: HostShare) -> Iterator[Batch]:
    """This host's rows. Where a resumed run's devices do not divide `rows`, those past it are empty."""
    real = share.rows < rows
    within = dataclasses.replace(share, rows=np.minimum(share.rows, rows - 1))
    for batch in feed.batches(rows, step, within):
        yield batch if real.all() else {name: np.where(real[:, None], x, 0) for name, x in batch.items()}


@contextlib.contextmanager
def ahead(batches: Iterator[Batch], batch_bytes: int) -> Iterator[Iterator[Batch]]:
    """The same batches, made by a thread while the device works."""
    ready: queue.Queue[Batch | Exception] = queue.Queue(min(_AHEAD_BYTES // batch_bytes + 2, _AHEAD_BATCHES))
    done = threading.Event()

    def make() -> None:
        try:
            for batch in batches:
                ready.put(batch)
                if done.is_set():
                    return
        except Exception as error:
            ready.put(error)

    def take() -> Iterator[Batch]:
        while not isinstance(batch := ready.get(), Exception):
            yield batch
        raise batch

    maker = threading.Thread(target=make, daemon=True)
    maker.start()
    try:
        yield take()
    finally:
        done.set()
        while maker.is_alive():
            with contextlib.suppress(queue.Empty):
                ready.get(timeout=0.01)
