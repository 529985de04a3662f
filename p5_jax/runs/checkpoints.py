"""Orbax checkpoints: saved in the background, keeping the latest and the best on validation."""

import math
from pathlib import Path
from typing import Any

import jax
from orbax.checkpoint import v1 as ocp

from p5_jax import hosts
from p5_jax.model.weights import AbstractModel, Weights
from p5_jax.paths import resolved
from p5_jax.training.step import State

Progress = dict[str, Any]  # a line of train.jsonl
# Only in a checkpoint that SIGTERM made, between validations: the losses since the last line of the log.
UNLOGGED = "unlogged_losses"


class Checkpoints:
    """Use it in a `with` block, which waits for the last save."""

    def __init__(self, folder: Path, writing: bool = False) -> None:
        keep = ocp.training.preservation_policies
        best = keep.BestN(get_metric_fn=merit, n=1, keep_checkpoints_without_metrics=False)
        self._orbax = ocp.training.Checkpointer(
            resolved(folder),
            preservation_policy=keep.AnyPreservationPolicy([keep.LatestN(1), best]),
            step_name_format=ocp.path.step.standard_name_format(step_prefix="checkpoint"),
            cleanup_tmp_directories=writing,
        )
        self._saving: Any = None
        if writing:
            self._finish_deleting()

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._await_save()
        finally:
            self._orbax.close()

    def saved(self) -> list[Progress]:
        """How far training had come at each checkpoint, oldest first. A half-deleted one may not say."""
        return [dict(found.metrics) for found in self._orbax.checkpoints if found.metrics]  # type: ignore[arg-type]

    def save(self, state: State, progress: Progress) -> None:
        self._await_save()
        # A copy, since Orbax adds the metrics to the dict that it is given.
        self._saving = self._orbax.save_checkpointables_async(
            progress["step"], dict(state), metrics=progress, force=True
        )

    def state(self, step: int, abstract: State) -> State:
        hosts.meet()  # Orbax waits only 300 s for a host, which may still be compiling
        return self._orbax.load_checkpointables(step, abstract)

    def weights(self, step: int, abstract_model: AbstractModel) -> Weights:
        """On one device, whatever mesh saved them."""
        here = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
        shapes = {name: shape.update(sharding=here) for name, shape in abstract_model.shapes.items()}
        return self.state(step, {"weights": shapes})["weights"]

    def _await_save(self) -> None:
        """Raises if it failed. Until its result is read, a save holds a thread and open files."""
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def _finish_deleting(self) -> None:
        """A kill just after a save leaves all or part of the checkpoint that it replaced."""
        hosts.meet()  # so that all have listed the same ones
        saved = self.saved()
        for step in [found.step for found in self._orbax.checkpoints]:
            if saved and step < saved[-1]["step"] and step != max(saved, key=merit)["step"]:
                self._orbax.delete(step)


def merit(progress: Progress) -> tuple[float, int]:
    """The best checkpoint has the most. With no validation data, that is the latest regular one."""
    return -math.inf if UNLOGGED in progress else progress.get("valid/score", 0.0), progress["step"]
