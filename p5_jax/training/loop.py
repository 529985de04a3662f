"""The training loop: restore, step, validate, save."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

import jax
import numpy as np

from p5_jax.errors import P5Error
from p5_jax.model.loss import example_count
from p5_jax.prompts.packing import Batch, RowShape
from p5_jax.training.checkpoints import Checkpoints, Progress, merit
from p5_jax.training.config import TrainConfig
from p5_jax.training.log import TrainingLog
from p5_jax.training.run import Run
from p5_jax.training.step import Trainer
from p5_jax.training.validation import Validation

_log = logging.getLogger(__name__)
_AIMED_STEPS = 2500  # an automatic batch grows with the data, to keep training about this long
_AUTOMATIC_ROWS = (16, 64)


class Feed(Protocol):
    shape: RowShape
    examples_per_row: float

    def batches(self, rows: int, step: int = 0) -> Iterator[Batch]: ...


def length(config: TrainConfig, rows_per_epoch: float, row_shards: int) -> tuple[int, int]:
    """The rows in a batch, and the number of steps."""
    total, unit = config.epochs * rows_per_epoch, row_shards * config.microbatches
    if config.batch_size and config.batch_size % unit:
        raise P5Error(
            f"BATCH_SIZE must be a multiple of {unit}: the data and fsdp devices times NUM_MICROBATCHES."
        )
    automatic = int(np.clip(2 ** round(math.log2(total / _AIMED_STEPS)), *_AUTOMATIC_ROWS))
    rows = config.batch_size or -(-automatic // unit) * unit
    return rows, config.steps or max(config.min_steps, math.ceil(total / rows))


def run_training(
    run: Run,
    trainer: Trainer,
    batches: Callable[[int], Iterator[Batch]],
    validate: Validation,
    steps: int,
    given_weights: Callable[[], Mapping[str, np.ndarray]],
) -> None:
    """Trains from the run's latest checkpoint, or from the start, up to `steps`."""
    config = trainer.config
    period = config.eval_period or max(math.ceil(steps / 10), min(steps, 50))
    with Checkpoints(run.checkpoint_folder, writing=True) as checkpoints:
        saved = checkpoints.saved()
        start: Progress = (saved or [{"step": 0, "examples": 0, "seconds": 0.0}])[-1]
        if start["step"] >= steps or _stalled(saved, config, period):
            return
        if start["step"]:
            state = checkpoints.state(start["step"], trainer.abstract_state)
        else:
            state = trainer.initial_state(given_weights())
        examples, began, losses = start["examples"], time.monotonic() - start["seconds"], []
        with TrainingLog(run.path, start, steps) as log:
            for step, batch in zip(range(start["step"] + 1, steps + 1), batches(start["step"]), strict=False):
                state, loss = trainer.step(state, batch, step)
                examples += int(example_count(batch))
                losses.append(loss)
                jax.block_until_ready(losses[-2:-1])  # the host runs one step ahead of the device
                log.tick()
                saving = step % period == 0 or step == steps
                validating = saving or (step == 1 and config.pretrained is not None)  # where it starts from
                if not (validating or step % config.log_period == 0):
                    continue
                progress = {
                    "step": step,
                    "loss": float(np.mean(jax.device_get(losses))),
                    "examples": examples,
                }
                losses.clear()
                if validating:
                    progress |= validate(trainer.skeleton.model(state["weights"]))
                if not all(map(math.isfinite, progress.values())):
                    raise P5Error(
                        f"The loss is not finite at step {step}. Train again with a lower learning rate."
                    )
                progress["seconds"] = time.monotonic() - began
                log.write(progress)
                if saving:
                    checkpoints.save(state, progress)
                    saved.append(progress)
                    if _stalled(saved, config, period):
                        _log.info(f"Stopping at step {step:,}: validation has stopped improving.")
                        return


def _stalled(saved: Sequence[Progress], config: TrainConfig, period: int) -> bool:
    """Early stopping. The best and the latest checkpoints are all of its state."""
    if not saved or config.steps or not config.patience:
        return False
    return saved[-1]["step"] - max(saved, key=merit)["step"] >= config.patience * period
