"""Orbax checkpoints: saved in the background, keeping the latest and the best on validation."""

import contextlib
import dataclasses
import json
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from orbax.checkpoint import v1 as ocp

from p5_jax import hosts
from p5_jax.answers.calibration import Calibration
from p5_jax.errors import P5Error, damaged, parsing
from p5_jax.model.weights import AbstractModel, Weights
from p5_jax.paths import resolved
from p5_jax.runs.integrity import foreign
from p5_jax.runs.run import Run
from p5_jax.runs.upgrade import FORMAT_VERSION, stored_name, upgraded_checkpoint

# "weights" are served. Where they are an average, "iterate" has those that the "optimizer" steps from.
State = dict[str, Any]
Progress = dict[str, Any]  # a line of train.jsonl
# Only in a checkpoint that SIGTERM made, between validations: the losses since the last line of the log.
UNLOGGED = "unlogged_losses"
UNTRAINED: Progress = {"step": 0, "examples": 0, "seconds": 0.0}
_RESTORE_OR_REMOVE = (
    "Restore it from a copy of this run, or remove that checkpoint's folder to use any other."
)

# When one array cannot be read, Orbax drops the tasks that read the others, and each logs a traceback.
logging.getLogger("asyncio").addFilter(lambda record: "coro=<async_deserialize()" not in str(record.msg))


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """What is stored beside a checkpoint's arrays."""

    progress: Progress
    calibration: Calibration = dataclasses.field(default_factory=Calibration)
    format_version: int = FORMAT_VERSION
    run_id: str | None = None  # set when it is saved; None in a run that has no ID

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


class _Names(ocp.path.step.NameFormat):
    """The standard names. Orbax fails to list a checkpoint whose time is lost, as a half-deleted one's is."""

    _standard = ocp.path.step.standard_name_format(step_prefix="checkpoint")

    def build_name(self, step: int) -> str:
        return self._standard.build_name(step)

    def find_step(self, base_path: Any, step: int) -> Any:
        return self._standard.find_step(base_path, step)

    def find_all(self, base_path: Any) -> Iterator[Any]:
        for one in self._standard.find_all(base_path):
            time = one.commit_timestamp_nsecs or 1
            yield ocp.training.CheckpointMetadata(
                one.step, one.path, metadata=None, commit_timestamp_nsecs=time
            )


class Checkpoints:
    """A run's checkpoints. Use it in a `with` block, which waits for the last save."""

    def __init__(self, run: Run, writing: bool = False) -> None:
        self._run = run
        keep = ocp.training.preservation_policies
        best = keep.BestN(
            get_metric_fn=lambda stored: Checkpoint.of(stored).merit(),
            n=1,
            keep_checkpoints_without_metrics=False,
        )
        try:
            self._orbax = ocp.training.Checkpointer(
                resolved(run.checkpoint_folder),
                preservation_policy=keep.AnyPreservationPolicy([keep.LatestN(1), best]),
                step_name_format=_Names(),
                cleanup_tmp_directories=writing,
            )
        except Exception:
            for file in run.checkpoint_folder.glob("*/metrics/metrics"):  # Orbax does not say which it read
                with parsing(file, _RESTORE_OR_REMOVE):
                    json.loads(file.read_bytes())
            raise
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
        saved, listed = [], self._orbax.checkpoints
        for one in listed:
            folder = self.folder(one.step)
            if one.metrics:
                with parsing(folder, _RESTORE_OR_REMOVE):
                    saved.append(Checkpoint.of(one.metrics))
                if (saved[-1].run_id, saved[-1].step) != (self._run.id, one.step):
                    raise foreign(folder)
            elif one is listed[-1]:  # which is never deleted
                raise damaged(folder, "its metrics are missing", _RESTORE_OR_REMOVE)
        return saved

    def folder(self, step: int) -> Path:
        return self._run.checkpoint_folder / _Names().build_name(step)

    def save(self, state: State, checkpoint: Checkpoint) -> None:
        self._await_save()
        checkpoint = dataclasses.replace(checkpoint, run_id=self._run.id)
        # A copy, since Orbax adds the metrics to the dict that it is given.
        self._saving = self._orbax.save_checkpointables_async(
            checkpoint.step, dict(state), metrics=dataclasses.asdict(checkpoint), force=True
        )

    def state(self, checkpoint: Checkpoint, abstract: State) -> State:
        hosts.meet()  # Orbax waits only 300 s for a host, which may still be compiling
        stored = {name: stored_name(name, checkpoint.format_version) for name in abstract["weights"]}
        with _reading(self.folder(checkpoint.step)):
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


@contextlib.contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause: BaseException = error  # Orbax wraps every failure in one about its handlers
        while cause.__cause__:
            cause = cause.__cause__
        is_devices = isinstance(cause, jax.errors.JaxRuntimeError | MemoryError)
        if is_devices or "RESOURCE_EXHAUSTED" in str(cause) or type(cause).__module__ == "gcsfs.retry":
            raise cause from None
        reason = re.split(r"\n| \[", str(cause))[0][:300].rstrip(".")
        raise P5Error(
            f"Cannot read {folder}, which may be damaged: {reason}. {_RESTORE_OR_REMOVE}"
        ) from error


def _renamed(state: State, names: dict[str, str]) -> State:
    """The optimiser's moments are dicts by the weights' names too."""

    def is_by_weight(node: Any) -> bool:
        return isinstance(node, dict) and node.keys() <= names.keys()

    def rename(node: Any) -> Any:
        return {names[name]: x for name, x in node.items()} if is_by_weight(node) else node

    parts = jax.tree.map(rename, list(state.values()), is_leaf=is_by_weight)
    return dict(zip(state, parts, strict=True))
