"""Counts examples, losses and seconds for the log, a step behind the device so that it never waits."""

import math
import time
from typing import Any

import jax
import numpy as np

from p5_jax import hosts
from p5_jax.runs.checkpoints import UNLOGGED, Progress
from p5_jax.training.interrupts import not_finite


class Meter:
    """Makes the lines of train.jsonl. `copies` is how many hosts read each row."""

    def __init__(self, start: Progress, copies: int) -> None:
        self.step: int = start["step"]  # the last that was read
        self.stopping = False  # whether any host had asked to stop by then
        self._examples, self._losses = start["examples"], list(start.get(UNLOGGED, ()))
        self._began, self._copies = time.monotonic() - start["seconds"], copies
        self._unread: tuple[jax.Array, Any] | None = None

    def add(self, loss: jax.Array, examples: int, stop: bool) -> None:
        """Notes the next step, which the device may not have taken yet."""
        self._unread = loss, hosts.total([examples, stop])

    def read(self) -> bool:
        """Waits for the step that was added, if there is one."""
        if self._unread is None:
            return False
        (loss, (examples, stops)), self._unread = jax.device_get(self._unread), None
        self.step += 1
        if not math.isfinite(loss):
            raise not_finite("The loss is", self.step)
        self._losses.append(float(loss))
        self._examples += int(examples) // self._copies
        self.stopping |= bool(stops)
        return True

    def line(self, figures: dict[str, float]) -> Progress:
        """A line of the log, with the mean loss since the last."""
        if not all(map(math.isfinite, figures.values())):
            raise not_finite("The validation loss is", self.step)
        loss, self._losses = float(np.mean(self._losses)), []
        return {"step": self.step, "loss": loss, "examples": self._examples, **figures, **self._time()}

    def paused(self) -> Progress:
        """All that a later meter needs to write the lines that this one would have."""
        return {"step": self.step, "examples": self._examples, UNLOGGED: list(self._losses), **self._time()}

    def _time(self) -> Progress:
        return {"seconds": time.monotonic() - self._began}
