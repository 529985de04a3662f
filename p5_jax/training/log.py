"""What training shows of itself: train.jsonl, TensorBoard events and a progress bar."""

import json
import sys
from pathlib import Path

from tqdm import tqdm

from p5_jax.training.checkpoints import Progress

LOG_FILE = "train.jsonl"


def read_log(folder: Path) -> list[Progress]:
    """A last line that a kill cut short is passed over."""
    path = folder / LOG_FILE
    return [json.loads(line) for line in path.read_text("utf-8").split("\n")[:-1]] if path.exists() else []


class TrainingLog:
    def __init__(self, folder: Path, start: Progress, steps: int) -> None:
        """Forgets whatever was logged after `start`, since those steps will be taken again."""
        from tensorboardX import SummaryWriter

        kept, fresh = [line for line in read_log(folder) if line["step"] <= start["step"]], folder / ".log"
        fresh.write_text("".join(json.dumps(line) + "\n" for line in kept), "utf-8")
        self._file = fresh.replace(folder / LOG_FILE).open("a", encoding="utf-8", buffering=1)
        self._events = SummaryWriter(str(folder / "tensorboard"), purge_step=start["step"] + 1)
        # In a file the bar is a line a minute.
        interval = 0.2 if sys.stderr.isatty() else 60
        self._bar = tqdm(
            total=steps, initial=start["step"], unit="step", mininterval=interval, maxinterval=300
        )
        self._last = start

    def __enter__(self) -> "TrainingLog":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        self._events.close()
        self._file.close()

    def tick(self) -> None:
        self._bar.update()

    def write(self, progress: Progress) -> None:
        self._file.write(json.dumps(progress) + "\n")
        for name, value in progress.items():
            if name != "step":
                self._events.add_scalar(name, value, progress["step"])
        rate = (progress["examples"] - self._last["examples"]) / (progress["seconds"] - self._last["seconds"])
        self._bar.set_postfix_str(f"loss {progress['loss']:.3f}, {rate:,.1f} examples/s", refresh=False)
        self._last = progress
        shown = {
            name.removeprefix("valid/"): value
            for name, value in progress.items()
            if name.startswith(("valid/loss", "valid/ndcg", "valid/score"))
        }
        if shown.pop("score", None) is not None:
            figures = ", ".join(f"{name} {value:.4f}" for name, value in shown.items())
            self._bar.write(f"Step {progress['step']}, validation: {figures}", file=sys.stderr)
