"""Orbax checkpoints: saved in the background, keeping the latest and the best on validation."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import jax
from orbax.checkpoint import v1 as ocp

from p5_jax import hosts
from p5_jax.answers.calibration import Calibration
from p5_jax.model.weights import AbstractModel, Weights
from p5_jax.paths import resolved
from p5_jax.runs.upgrade import FORMAT_VERSION, stored_name, upgraded_checkpoint

State = dict[str, Any]  # "weights" and "optimizer"
Progress = dict[str, Any]  # a line of train.jsonl
# Only in a checkpoint that SIGTERM made, between validations: the losses since the last line of the log.
UNLOGGED = "unlogged_losses"
UNTRAINED: Progress = {"step": 0, "examples": 0, "seconds": 0.0}


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """What is stored beside a checkpoint's arrays."""

    progress: Progress
    calibration: Calibration = dataclasses.field(default_factory=Calibration)
    format_version: int = FORMAT_VERSION

    @staticmethod
    def of(stored: Any) -> "Checkpoint":
        stored = upgraded_checkpoint(dict(stored))
        return Checkpoint(**stored | {"calibration": Calibration(**stored["calibration"])})

    @property
    def step(self) -> int:
        return self.progress["step"]

    @property
    def is_validated(self) -> bool:
        return UNLOGGED not in self.progress

    def merit(self) -> tuple[float, int]:
        """The best checkpoint has the most. With no validation data, that is the latest regular one."""
        return self.progress.get("valid/score", 0.0) if self.is_validated else -math.inf, self.step


class Checkpoints:
    """A run's checkpoints. Use it in a `with` block, which waits for the last save."""

    def __init__(self, folder: Path, writing: bool = False) -> None:
        keep = ocp.training.preservation_policies
        best = keep.BestN(
            get_metric_fn=lambda stored: Checkpoint.of(stored).merit(),
            n=1,
            keep_checkpoints_without_metrics=False,
        )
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

    def saved(self) -> list[Checkpoint]:
        """Oldest first. A half-deleted one may not say what it is, and is left out."""
        return [Checkpoint.of(one.metrics) for one in self._orbax.checkpoints if one.metrics]

    def save(self, state: State, checkpoint: Checkpoint) -> None:
        self._await_save()
        # A copy, since Orbax adds the metrics to the dict that it is given.
        self._saving = self._orbax.save_checkpointables_async(
            checkpoint.step, dict(state), metrics=dataclasses.asdict(checkpoint), force=True
        )

    def state(self, checkpoint: Checkpoint, abstract: State) -> State:
        hosts.meet()  # Orbax waits only 300 s for a host, which may still be compiling
        stored = {name: stored_name(name, checkpoint.format_version) for name in abstract["weights"]}
        state = self._orbax.load_checkpointables(checkpoint.step, _renamed(abstract, stored))
        return _renamed(state, {old: new for new, old in stored.items()})

    def weights(self, checkpoint: Checkpoint, model: AbstractModel) -> Weights:
        """On one device, whatever mesh saved them."""
        here = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
        shapes = {name: shape.update(sharding=here) for name, shape in model.shapes.items()}
        return self.state(checkpoint, {"weights": shapes})["weights"]

    def _await_save(self) -> None:
        """Raises if it failed. Until its result is read, a save holds a thread and open files."""
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def _finish_deleting(self) -> None:
        """A kill just after a save leaves all or part of the checkpoint that it replaced."""
        hosts.meet()  # so that all have listed the same ones
        saved = self.saved()
        for step in [one.step for one in self._orbax.checkpoints]:
            if saved and step < saved[-1].step and step != max(saved, key=Checkpoint.merit).step:
                self._orbax.delete(step)


def _renamed(state: State, names: dict[str, str]) -> State:
    """The optimiser's moments are dicts by the weights' names too."""

    def rename(node: Any) -> Any:
        return {names[name]: x for name, x in node.items()} if isinstance(node, dict) else node

    parts = jax.tree.map(rename, list(state.values()), is_leaf=lambda node: isinstance(node, dict))
    return dict(zip(state, parts, strict=True))
