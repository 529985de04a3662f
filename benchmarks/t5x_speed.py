"""Times stock T5X's training beside ours: one tiny model, one SeqIO mixture, one after the other.

    python benchmarks/t5x_speed.py DATA FOLDER --t5x OTHER_VENV/bin/python

Each program is timed from the log line that ends its first period of steps to the one that ends its last
but one, which leaves out start-up, compiling, validation and saving. CPU time is the whole process's, so it
includes making the examples. FOLDER keeps both runs. It needs Linux.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from p5_jax.gin_files import SHIPPED

ROWS = 8  # of 512 input tokens, in each step
Examples = Callable[[], dict[int, float]]  # reads a log: step -> examples so far


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(name: str, command: list[str], log: Path, examples: Examples, steps: tuple[int, int]) -> None:
    marks: dict[int, tuple[float, float, float]] = {}
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        while process.poll() is None:
            for step, count in examples().items():
                marks.setdefault(step, (count, time.monotonic(), cpu_seconds(process.pid)))
            time.sleep(0.1)
    if process.returncode:
        sys.exit(f"{name} failed. See {log}.")
    first, last = steps
    count, wall, cpu = (end - start for start, end in zip(marks[first], marks[last], strict=True))
    print(
        f"{name}: {count / (last - first):.1f} examples a step, "
        f"{1000 * cpu / (last - first):.0f} ms of CPU a step; "
        f"examples/s {count / cpu:.1f} by CPU time, {count / wall:.1f} by the clock; "
        f"{marks[first][2]:.0f} s of CPU up to step {first}"
    )


def whole_lines(path: Path) -> list[str]:
    return path.read_text().split("\n")[:-1] if path.exists() else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--t5x", default=sys.executable, metavar="PYTHON", help="one that has T5X and p5-jax")
    parser.add_argument("--period", type=int, default=40, help="each trains for five periods of steps")
    args = parser.parse_args()
    folder, period = args.folder.resolve(), args.period
    folder.mkdir(parents=True)
    ours, theirs, their_log = folder / "p5", folder / "t5x", folder / "t5x.log"
    # Both compile afresh.
    os.environ |= {"JAX_ENABLE_COMPILATION_CACHE": "false", "NO_GCE_CHECK": "true"}
    shared = {"TRAIN_STEPS": 5 * period, "BATCH_SIZE": ROWS}

    def flags(settings: dict[str, object]) -> list[str]:
        return [f"--gin.{name}={value!r}" for name, value in (shared | settings).items()]

    def our_examples() -> dict[int, float]:
        return {line["step"]: line["examples"] for line in map(json.loads, whole_lines(ours / "train.jsonl"))}

    def their_examples() -> dict[int, float]:
        pattern = r"\[(\d+)\] collection=train accuracy.* effective_batch_size/decoder=([\d.]+)"
        found, total = {}, 0.0
        for step, mean in re.findall(pattern, "\n".join(whole_lines(their_log))):
            found[int(step)] = total = total + float(mean) * period
        return found

    settings = {"DATA_DIR": args.data, "MODEL_DIR": str(ours), "FEED": "seqio", "EVAL_PERIOD": 5 * period}
    settings |= {"T5Config.word_embeddings": "off", "T5Config.attention_dropout": True}  # as T5X's network is
    settings |= {"TrainConfig.log_period": period, "TrainConfig.validation_users": 1}
    p5 = [sys.executable, "-c", "import sys, p5_jax.cli.main as p5; sys.exit(p5.main())"]
    command = [*p5, "train", "--gin_file=models/compact.gin", *flags(settings)]
    measure("p5-jax", command, folder / "p5.log", our_examples, (period, 4 * period))

    os.environ["P5_MODEL_DIR"] = str(ours)  # the same vocabulary, IDs and prompts
    settings = {"MODEL_DIR": str(theirs), "train.stats_period": period, "train.train_eval_dataset_cfg": None}
    command = [args.t5x, "-m", "t5x.train", f"--gin_search_paths={SHIPPED}", "--gin_file=t5x/tiny.gin"]
    measure("T5X", [*command, *flags(settings)], their_log, their_examples, (period, 4 * period))


if __name__ == "__main__":
    main()
