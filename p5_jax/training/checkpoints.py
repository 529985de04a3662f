"""Orbax checkpoints: saved in the background, keeping the latest and the best on validation."""

from pathlib import Path
from typing import Any

import jax
from orbax.checkpoint import v1 as ocp

from p5_jax.model.weights import Skeleton, Weights
from p5_jax.training.step import State

Progress = dict[str, Any]  # a line of train.jsonl


class Checkpoints:
    """Use it in a `with` block, which waits for the last save."""

    def __init__(self, folder: Path, writing: bool = False) -> None:
        keep = ocp.training.preservation_policies
        best = keep.BestN(get_metric_fn=merit, n=1, keep_checkpoints_without_metrics=False)
        self._orbax = ocp.training.Checkpointer(
            folder.resolve(),
            preservation_policy=keep.AnyPreservationPolicy([keep.LatestN(1), best]),
            step_name_format=ocp.path.step.standard_name_format(step_prefix="checkpoint"),
            cleanup_tmp_directories=writing,
        )

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, *_: object) -> None:
        self._orbax.close()

    def saved(self) -> list[Progress]:
        """How far training had come at each checkpoint, oldest first."""
        return [dict(checkpoint.metrics) for checkpoint in self._orbax.checkpoints]  # type: ignore[arg-type]

    def save(self, state: State, progress: Progress) -> None:
        self._orbax.save_checkpointables_async(progress["step"], state, metrics=progress, force=True)

    def state(self, step: int, abstract: State) -> State:
        return self._orbax.load_checkpointables(step, abstract)

    def weights(self, step: int, skeleton: Skeleton) -> Weights:
        """On one device, whatever mesh saved them."""
        here = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
        shapes = {name: shape.update(sharding=here) for name, shape in skeleton.shapes.items()}
        return self.state(step, {"weights": shapes})["weights"]


def merit(progress: Progress) -> tuple[float, int]:
    """The best checkpoint has the most. With no validation data, that is the latest."""
    return progress.get("valid/score", 0.0), progress["step"]
