"""Times each command as a whole process, with its peak memory, and then warm decoding from Python.

    python benchmarks/commands.py DATA OUT [--run RUN] [--only ask python]

With no RUN, the other commands use the one-step run that it trains into OUT.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from p5_jax.cli import process
from p5_jax.data.dataset import Dataset

_USERS = 4096


def warm(run: str) -> None:
    process.set_up()
    import p5_jax

    recommender = p5_jax.Recommender(run)
    users = recommender.loaded.builder.data.users["user_id"][:_USERS].to_pylist()

    def milliseconds(asked: object) -> float:
        began = time.perf_counter()
        recommender.recommend(asked, prior=True)
        return 1e3 * (time.perf_counter() - began)

    many = [milliseconds(users) for _ in range(2)][-1] / len(users)
    one = np.median([milliseconds(user) for user in users[:100]])
    print(f"recommend, with the prior: {one:.1f} ms for one user, {many:.2f} ms a user for {len(users):,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--run")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--warm", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.warm:
        return warm(args.run)
    p5, run, data = Path(sys.executable).with_name("p5"), args.run or args.out / "run", Dataset(args.data)
    model, question = f"--gin.MODEL_DIR={run}", f"Which item comes next for user_{data.users['user_id'][0]}?"
    first_step = [
        "--gin_file=runs/compact.gin",
        "--gin.TRAIN_STEPS=1",
        "--gin.TrainConfig.validation_users=16",
    ]
    shards = -(-data.num_users // 25_000)
    commands = {
        "help": [p5, "--help"],
        "inspect": [p5, "inspect", args.data],
        "train": [
            p5,
            "train",
            *first_step,
            f"--gin.DATA_DIR={args.data}",
            f"--gin.MODEL_DIR={args.out / 'run'}",
        ],
        "eval": [
            p5,
            "eval",
            model,
            "--gin.PROMPTS=2-3",
            "--gin.EVAL_USERS=500",
            f"--gin.EVAL_OUTPUT_DIR={args.out / 'eval'}",
        ],
        "infer": [
            p5,
            "infer",
            model,
            f"--gin.INFER_OUTPUT_DIR={args.out / 'lists'}",
            f"--gin.NUM_SHARDS={shards}",
            "--shard_id=0",
        ],
        "ask, compiling": [p5, "ask", run, question],
        "ask": [p5, "ask", run, question],
        "python": [sys.executable, __file__, args.data, args.out, "--run", run, "--warm"],
    }
    print(
        f"{data.num_users:,} users, {data.num_items:,} items; infer writes 1 of {shards} shard(s)", flush=True
    )
    for name, command in commands.items():
        if args.only is None or name.split(",")[0] in args.only:
            began, quiet = time.perf_counter(), None if name == "python" else subprocess.DEVNULL
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=quiet, stderr=quiet).pid, 0)
            outcome = f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB"
            print(f"{name}: {'failed' if status else outcome}", flush=True)


if __name__ == "__main__":
    main()
