"""Kills `p5 train` and `p5 infer` at seeded random moments, and compares the results with unbroken ones.

    python benchmarks/kill_and_resume.py
    python benchmarks/kill_and_resume.py --kills 5 --feed seqio

Each kill is a SIGKILL, after which the same command is run again on what it left. Most of a tiny job's time
is start-up, so most moments are a random delay after a random one of the changes that it makes to its folder.
Commands are forked from a process that has done their imports. It exits with 1 if anything differs.
"""

import argparse
import collections
import functools
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from p5_jax.cli.main import main as p5
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.data.synthetic import write_shop
from p5_jax.model.sharding import make_mesh
from p5_jax.model.weights import AbstractModel
from p5_jax.runs.checkpoints import Checkpoints
from p5_jax.runs.run import Run
from p5_jax.training.log import read_log
from p5_jax.training.step import Trainer

TINY = [
    "--gin_file=runs/compact.gin",
    *(f"--gin.T5Config.{size}=16" for size in ("width", "head_size", "mlp_size")),
    "--gin.T5Config.encoder_layers=1",
    "--gin.PromptConfig.prompts=1-6,2-3",
    "--gin.BATCH_SIZE=4",
    "--gin.EVAL_PERIOD=20",
    "--gin.TrainConfig.epochs=0.01",
    "--gin.TrainConfig.min_steps=400",  # and not TRAIN_STEPS, which would turn early stopping off
    "--gin.TrainConfig.log_period=7",
    "--gin.TrainConfig.validation_users=32",
]
START_SECONDS, DELAY_SECONDS, CREATION_SECONDS = 2.0, 0.3, 0.01  # the spans in which moments are drawn
MOST_CHANGES = {"train": 16, "infer": 3}
FORKS = multiprocessing.get_context("forkserver")

Command = Callable[[Path], list[str]]  # from its output folder


def child(command: list[str], log: str) -> None:
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    sys.exit(p5(command))


def names(folder: Path) -> set[str]:
    try:
        return {str(path) for pattern in ("*", "*/*", "*/*/*") for path in folder.glob(pattern)}
    except FileNotFoundError:  # it changed under the listing
        return set()


def run_p5(command: list[str], wait: Callable[[Callable[[], bool]], None] | None = None) -> bool:
    """Kills it when `wait` returns, which is given a test of whether it is alive. False if it ended first."""
    with tempfile.NamedTemporaryFile("w+") as log:
        process = FORKS.Process(target=child, args=(command, log.name))
        process.start()
        if wait:
            wait(process.is_alive)
            process.kill()
        process.join()
        if process.exitcode not in (0, -signal.SIGKILL):
            sys.exit(f"p5 {command[0]} failed with status {process.exitcode}:\n{log.read()}")
    return process.exitcode != 0


def wait_for(watched: Path, changes: int, seconds: float, alive: Callable[[], bool]) -> None:
    before = names(watched)
    while changes and alive():
        time.sleep(0.02 if before else 0.002)
        if (now := names(watched)) != before:
            before, changes = now, changes - 1
    time.sleep(seconds)


def phase(out: Path) -> str:
    """What a kill interrupted, by what it left."""
    if not out.exists():
        return "making the run's folder"
    if any(out.glob(".*-of-*.partial-*")):
        return "writing a shard"
    saves = list(out.glob("checkpoints/*"))
    if any("tmp" in save.name or not (save / "metrics").exists() for save in saves) or len(saves) > 2:
        return "saving"
    return "other work"


def progress(out: Path) -> str:
    log = read_log(out)
    shards = len(list(out.glob("*.COMPLETED")))
    return f"step {log[-1]['step']}" if log else f"shard {shards}" if shards else "the start"


def survives(
    command: Command, outcome: Callable[[Path], object], whole: Path, args: argparse.Namespace
) -> bool:
    run_p5(command(whole))
    expected, out = outcome(whole), whole.parent / f"broken-{whole.name}" / "out"
    rng, phases, same = random.Random(args.seed), collections.Counter[str](), []
    while True:
        if phases.total() == args.kills:
            run_p5(command(out))
        else:
            name = command(out)[0]
            if name == "train" and not names(out.parent):
                changes, span = 1, CREATION_SECONDS
            elif rng.random() < 0.15:
                changes, span = 0, START_SECONDS
            else:
                changes, span = rng.randint(1, MOST_CHANGES[name]), DELAY_SECONDS
            if run_p5(command(out), functools.partial(wait_for, out.parent, changes, rng.uniform(0, span))):
                phases[phase(out) if changes else "starting"] += 1
                print(f"  killed at {progress(out)}", file=sys.stderr)
                continue
        same.append(outcome(out) == expected)
        shutil.rmtree(out.parent)
        if phases.total() == args.kills:
            break
    counts = ", ".join(f"{count} {name}" for name, count in phases.most_common())
    print(f"p5 {command(out)[0]}: {args.kills} kills ({counts}).")
    print(f"  {sum(same)} of {len(same)} finished jobs equal the unbroken one.", flush=True)
    return all(same)


def trained(path: Path) -> object:
    """The log but for its times, and each checkpoint's weights and optimiser state."""
    run = Run(path)
    abstract = Trainer(
        AbstractModel(run.spec), run.recipe.training, make_mesh((1, 1, 1)), 1, 0
    ).abstract_state
    with Checkpoints(run) as checkpoints:
        states = {one.step: checkpoints.state(one, abstract) for one in checkpoints.saved()}
    arrays = {
        step: [np.asarray(x).tobytes() for x in jax.tree.leaves({name: state[name] for name in abstract})]
        for step, state in states.items()
    }
    return [line | {"seconds": 0} for line in read_log(path)], arrays


def decoded(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(folder.glob("*-of-*")) if path.is_file()}


def lines(folder: Path) -> bytes:
    return b"".join(content for name, content in decoded(folder).items() if "COMPLETED" not in name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=20, help="of each command")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--feed", choices=("direct", "seqio"), default="direct")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="p5-kill-") as scratch:
        folder = Path(scratch)
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder / "compiled"))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        FORKS.set_forkserver_preload(["p5_jax.api.train", "p5_jax.api.infer", "tensorboardX"])
        reviews, items = write_shop(folder / "shop")
        data, run = prepare(reviews, folder / "data", items=items).path, folder / "run"

        def train(out: Path) -> list[str]:
            return [
                "train",
                *TINY,
                f"--gin.FEED={args.feed}",
                f"--gin.DATA_DIR={data}",
                f"--gin.MODEL_DIR={out}",
            ]

        def infer(out: Path, shards: int = 3) -> list[str]:
            return [
                "infer",
                f"--gin.MODEL_DIR={run}",
                f"--gin.INFER_OUTPUT_DIR={out}",
                f"--gin.NUM_SHARDS={shards}",
            ]

        good = [survives(train, trained, run, args), survives(infer, decoded, folder / "three", args)]
        run_p5(infer(folder / "one", 1))
        one = lines(folder / "one")
        good.append(lines(folder / "three") == one)
        print(f"Three shards {'equal' if good[-1] else 'differ from'} one, of {len(one.splitlines())} lines.")
        print(f"Training ended at step {read_log(run)[-1]['step']}.")
    sys.exit(0 if all(good) else 1)


if __name__ == "__main__":
    main()
