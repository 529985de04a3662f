"""One of test_hosts.py's two processes: one_host.py first|second INDEX PORT DATA FOLDER."""

import functools
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
from jax._src import compiler
from jax._src.lib import _jax
from quick import build_once

from p5_jax.cli import cluster
from p5_jax.cli.main import main
from p5_jax.decoding.predictor import Predictor
from p5_jax.feeds.feed import Feed
from p5_jax.runs.checkpoints import Checkpoints
from p5_jax.training.step import Trainer

launch, index, port, data, folder = sys.argv[1:]
build_once()
jax.config.update("jax_num_cpu_devices", 2)
# Gloo would listen on the address of the machine's name.
_jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
# JAX lets only process 0 write compiled programs, and on a CPU the other cannot use those.
compiler.distributed = SimpleNamespace(global_state=SimpleNamespace(process_id=0, client=None))
JOIN = ["--multiprocess_gpu", f"--coordinator_address=127.0.0.1:{port}", "--process_count=2"]
JOIN += [f"--process_index={index}"]


def train(name, *flags):
    recipe = [f"--gin_file={Path(__file__).with_name('tiny.gin')}", "--gin.MESH=1,4,1"]
    return main(["train", *recipe, f"--gin.DATA_DIR={data}", f"--gin.MODEL_DIR={folder}/{name}", *flags])


def after(owner, name, action):
    original = getattr(owner, name)
    setattr(owner, name, lambda *a, **k: (original(*a, **k), action(*a))[0])


def signal_host_1(number, when):
    if index == "1" and when:
        os.kill(os.getpid(), number)


if launch == "first":
    after(Feed, "_pack_chunk", lambda _, number: print(f"lane {number % 8}.", flush=True))
    assert train("whole", *JOIN) == 0
    cluster.leave = lambda status: status  # this process goes on after a refusal
    assert train("whole", "--gin.LEARNING_RATE=0.5") == 2  # which only the lead checks
    after(Checkpoints, "save", lambda _, __, saved: signal_host_1(signal.SIGKILL, saved.step == 8))
    train("broken")
else:
    after(Trainer, "step", lambda *a: signal_host_1(signal.SIGTERM, a[-1] == 9))
    assert train("broken", *JOIN) == 143
    assert train("broken") == 0
    Predictor._most_rows = lambda *_: 32  # so 77 users are three batches, and the last is short
    evaluation = [f"--gin.MODEL_DIR={folder}/broken", "--gin.PROMPTS=2-3", "--gin.EVAL_USERS=77"]
    assert main(["eval", *evaluation]) == 0
