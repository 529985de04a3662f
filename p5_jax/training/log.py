"""What training shows of itself: train.jsonl, TensorBoard events and a progress bar."""

import json
import struct
import sys
import time
from pathlib import Path

from tqdm import tqdm

from p5_jax.answers.calibration import HIDDEN, KEPT, RATING, Calibration
from p5_jax.answers.quotes import QUOTABLE
from p5_jax.errors import parsing
from p5_jax.paths import in_bucket, replacing
from p5_jax.runs.checkpoints import Progress

LOG_FILE = "train.jsonl"
_UPLOAD_SECONDS = _LINE_SECONDS = 60


def read_log(folder: Path) -> list[Progress]:
    """A last line that a kill cut short is passed over."""
    path = folder / LOG_FILE
    if not path.exists():
        return []
    with parsing(path, "Remove it: it holds only the training curves."):
        return [json.loads(line) for line in path.read_text("utf-8").split("\n")[:-1]]


class TrainingLog:
    """Writes each line of progress to all three."""

    def __init__(self, folder: Path, start: Progress, steps: int) -> None:
        """Forgets whatever was logged after `start`, since those steps will be taken again."""
        kept, now = [line for line in read_log(folder) if line["step"] <= start["step"]], time.time()
        self._lines = _Growing(folder / LOG_FILE, b"".join(map(_line, kept)))
        # The events are made again from the lines, so the two agree wherever a kill fell.
        events = [_event(line, now - start["seconds"] + line["seconds"]) for line in kept]
        path = folder / "tensorboard" / f"events.out.tfevents.{now:.6f}"
        self._events = _Growing(path, b"".join([_first_events(now), *events]))
        for old in path.parent.iterdir():
            if "tfevents" in old.name and old.name != path.name and old.is_file():
                old.unlink()
        self._bar = tqdm(total=steps, initial=start["step"], unit="step", disable=None)  # on a terminal only
        self._steps, self._last, self._told = steps, start, start["seconds"]

    def close(self) -> None:
        self._bar.close()

    def flush(self) -> None:
        self._lines.flush()
        self._events.flush()

    def tick(self) -> None:
        self._bar.update()

    def write(self, progress: Progress, calibration: Calibration) -> None:
        self._lines.append(_line(progress))
        self._events.append(_event(progress, time.time()))
        last, self._last = self._last, progress
        if "valid/loss" in progress:
            self._tell(progress, f"on validation, {_validated(progress, calibration)}")
            return
        rate = (progress["examples"] - last["examples"]) / (progress["seconds"] - last["seconds"])
        text = f"loss {progress['loss']:.3f}, {rate:,.1f} examples/s"
        self._bar.set_postfix_str(text, refresh=False)
        if self._bar.disable and progress["seconds"] >= self._told + _LINE_SECONDS:
            self._tell(progress, text)

    def _tell(self, progress: Progress, text: str) -> None:
        self._bar.write(f"Step {progress['step']:,} of {self._steps:,}: {text}", file=sys.stderr)
        self._told = progress["seconds"]


def _validated(progress: Progress, calibration: Calibration) -> str:
    """The main figures, as this checkpoint would be served. train.jsonl has them all."""
    parts, ranking = [f"loss {progress['valid/loss']:.3f}"], HIDDEN if calibration.hide_seen else KEPT
    for label, tag, mode in (("NDCG@10", "valid/ndcg", ranking), ("RMSE", "valid/rmse", RATING)):
        if (alone := progress.get(f"{tag}/{mode}")) is None:
            continue
        served, notes = alone, [] if mode == RATING else [f"seen items {mode}"]
        if mode in calibration.prior:
            served = progress[f"{tag}/{mode}+prior"]
            notes.append(f"{alone:.4f} without the prior")
        parts.append(f"{label} {served:.4f}" + (f" ({'; '.join(notes)})" if notes else ""))
    for field in QUOTABLE:
        if (name := f"valid/text/{field}/rouge") in progress:
            rule = progress[f"valid/text/{field}/rule_rouge"]
            parts.append(f"{field} ROUGE-L {progress[name]:.1f} ({rule:.1f} by quoting)")
    return ", ".join(parts)


class _Growing:
    """A file to append to. A bucket's cannot be, so it is written whole from time to time."""

    def __init__(self, path: Path, start: bytes) -> None:
        self._path, self._content = path, bytearray(start)
        self._rewrite()

    def append(self, more: bytes) -> None:
        if in_bucket(self._path):
            self._content += more
            if time.monotonic() - self._written > _UPLOAD_SECONDS:
                self._rewrite()
        else:
            with self._path.open("ab") as file:
                file.write(more)

    def flush(self) -> None:
        if in_bucket(self._path):
            self._rewrite()

    def _rewrite(self) -> None:
        with replacing(self._path) as file:
            file.write(self._content)
        self._written = time.monotonic()


def _line(progress: Progress) -> bytes:
    return json.dumps(progress).encode() + b"\n"


def _first_events(when: float) -> bytes:
    """The second makes a TensorBoard that is watching drop what it read before."""
    version = _record(wall_time=when, file_version="brain.Event:2")
    return version + _record(wall_time=when, session_log={"status": "START"})


def _event(progress: Progress, when: float) -> bytes:
    values = [{"tag": name, "simple_value": value} for name, value in progress.items() if name != "step"]
    return _record(wall_time=when, step=progress["step"], summary={"value": values})


def _record(**fields: object) -> bytes:
    """An event as a TFRecord. tensorboardX's own writer is a thread, which would hide a failed write."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(**fields).SerializeToString()
    parts = struct.pack("<Q", len(event)), event
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
