"""The run that is being served. A newer one is made ready beside it, and then takes its place."""

import contextlib
import dataclasses
import gc
import logging
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from p5_jax.data.dataset import MANIFEST, Dataset
from p5_jax.data.prepare.additions import Changes
from p5_jax.errors import P5Error
from p5_jax.paths import in_bucket, resolved
from p5_jax.runs.live import LiveRun
from p5_jax.runs.run import RUN_FILE
from p5_jax.server.metrics import Metrics
from p5_jax.server.warming import warm
from p5_jax.serving import catalogue

_log = logging.getLogger(__name__)
Marks = tuple[object, object]  # of the run with its data, and of the items' file


@dataclasses.dataclass(frozen=True)
class Sources:
    """Where what is served comes from. Any of the paths may be a link that is later pointed elsewhere."""

    run: Path
    checkpoint: str = "best"
    data: Path | None = None
    items: Path | None = None

    def marks(self) -> Marks:
        """They differ once the files have changed."""
        files = [self.run / RUN_FILE, *([self.data / MANIFEST] if self.data else [])]
        try:
            checkpoints = sorted(path.name for path in (self.run / "checkpoints").iterdir())
        except OSError:
            checkpoints = []
        return [*map(_mark, files), checkpoints], self.items and _mark(self.items)

    def open(self) -> LiveRun:
        loaded = LiveRun(resolved(self.run), self.checkpoint)
        _ = loaded.weights  # read now, since a run that trains on deletes its old checkpoints
        return loaded.on(Dataset(resolved(self.data))) if self.data else loaded


class Service:
    """`current` is always whole and warm, once `start` has returned. Changes take turns."""

    def __init__(self, sources: Sources, metrics: Metrics) -> None:
        self._sources, self._metrics, self._turn = sources, metrics, threading.Lock()
        self._marks = self._tried = sources.marks()
        stored = sources.open()
        self._changes = self._from_file(stored)  # all since, which every newer run gets too
        self.current = _amended(stored, self._changes)
        self._identity = _identity(stored)
        self.is_ready = False
        self.last_error: str | None = None

    def start(self) -> None:
        with self._turn:
            self._serve(self.current)
        self.is_ready = True

    def add_items(self, rows: Iterable[Any]) -> dict[str, int]:
        with self._turn:
            before, changes = self.current.catalogue, catalogue.changes_in(rows, self.current.catalogue)
            self._serve(catalogue.amended(self.current, changes))
            for item, cells in changes.items():
                self._changes[item] = self._changes.get(item, {}) | cells
            added = self.current.catalogue.num_items - before.num_items
        return {"added": added, "updated": len(changes) - added}

    def reload(self) -> bool:
        """Takes up what has changed on disk, and says whether anything had. A fault changes nothing."""
        with self._turn:
            self._tried = marks = self._sources.marks()
            try:
                is_swapped = marks != self._marks and self._swap(marks)
            except Exception as error:
                self.last_error = str(error) if isinstance(error, P5Error | OSError) else repr(error)
                self._metrics.swaps.labels("failed").inc()
                _log.warning(f"Still serving what was there before: {self.last_error}")
                raise P5Error(f"Nothing was swapped: {self.last_error}") from error
            self._marks, self.last_error = marks, None
        if is_swapped:
            self._metrics.swaps.labels("done").inc()
            _log.info(f"Now serving {self.description}.")
            gc.collect()  # the old run has cycles, and little else would set a collection off
        return is_swapped

    def watch(self, period: float, stop: threading.Event) -> None:
        """Reloads once a change has stood still for a period, so that no half-written file is read."""
        earlier = self._tried
        while not stop.wait(period):
            if (marks := self._sources.marks()) == earlier and marks != self._tried:
                with contextlib.suppress(P5Error):  # which reload has logged
                    self.reload()
            earlier = marks

    @property
    def description(self) -> str:
        loaded = self.current
        return f"{loaded.run.path} at step {loaded.step:,}, with {loaded.catalogue.num_items:,} items"

    def _swap(self, marks: Marks) -> bool:
        stored = self._sources.open() if marks[0] != self._marks[0] else None
        if stored and _identity(stored) == self._identity:  # as when a worse checkpoint has been saved
            stored = None
        fresh = self._from_file(stored or self.current) if marks[1] != self._marks[1] else {}
        if not (stored or fresh):
            return False
        changes = self._changes | {item: self._changes.get(item, {}) | cells for item, cells in fresh.items()}
        self._serve(_amended(stored, changes) if stored else _amended(self.current, fresh))
        self._changes, self._identity = changes, _identity(stored) if stored else self._identity
        return True

    def _from_file(self, loaded: LiveRun) -> Changes:
        return catalogue.changes_in_file(self._sources.items, loaded) if self._sources.items else {}

    def _serve(self, loaded: LiveRun) -> None:
        warm(loaded)
        self.current = loaded
        self._metrics.items.set(loaded.catalogue.num_items)
        self._metrics.step.set(loaded.step)


def _amended(loaded: LiveRun, changes: Changes) -> LiveRun:
    return catalogue.amended(loaded, catalogue.usable(loaded, changes))


def _identity(loaded: LiveRun) -> tuple[object, ...]:
    return loaded.identity, loaded.run.path, loaded.builder.data.manifest.fingerprint


def _mark(path: Path) -> object:
    try:
        status = path.stat()
        return status if in_bucket(path) else (path.resolve(), status.st_mtime_ns, status.st_size)
    except OSError:
        return None
