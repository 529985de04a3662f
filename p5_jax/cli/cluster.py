"""The flags that join several processes into one job. With none of them, nothing is probed."""

import argparse
import logging
import os
import re
import sys
import threading
from typing import Any

from p5_jax.cli import process
from p5_jax.errors import P5Error

_BY_HAND = "--coordinator_address, --process_count and --process_index"
_GRACE_SECONDS = 15


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several hosts (docs/clusters.md)")
    kind, add = group.add_mutually_exclusive_group().add_argument, group.add_argument
    kind("--multihost", action="store_true", help="join the other hosts of this TPU slice")
    kind("--multiprocess_gpu", action="store_true", help="join by the next three flags, or else by Slurm's")
    add("--coordinator_address", metavar="HOST:PORT", help="where process 0 listens")
    add("--process_count", type=int, metavar="N")
    add("--process_index", type=int, metavar="N", help="from 0")
    add("--initialization_timeout", type=int, default=300, metavar="SECONDS", help="default: %(default)s")


def join(args: argparse.Namespace) -> None:
    """Call before anything uses a device."""
    if (options := _options(args)) is None:
        return
    import jax

    from p5_jax import hosts

    process.forgo_own_cache()
    # That service would swallow SIGTERM even where nothing answers it. The training loop has its own.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(initialization_timeout=args.initialization_timeout, **options)
    except (ValueError, RuntimeError) as error:
        raise P5Error(f"Could not join the other hosts: {error}") from None
    hosts.meet()  # connections are made at their first use, and time out if a host is busy by then
    if not hosts.is_lead():
        logging.getLogger("p5_jax").setLevel(logging.ERROR)


def leave(status: int) -> int:
    """After a failure. At exit JAX waits for the other hosts, which may be waiting for this one."""
    if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        timer = threading.Timer(_GRACE_SECONDS, os._exit, [status])
        timer.daemon = True
        timer.start()
    return status


def _options(args: argparse.Namespace) -> dict[str, Any] | None:
    """The arguments of jax.distributed.initialize."""
    address, count, index = given = args.coordinator_address, args.process_count, args.process_index
    if args.initialization_timeout < 1:
        raise P5Error("--initialization_timeout must be 1 second or more.")
    if given == (None, None, None):
        if not args.multiprocess_gpu:
            return {} if args.multihost else None
        if "SLURM_STEP_NODELIST" not in os.environ:
            raise P5Error(f"Start --multiprocess_gpu with Slurm's srun, or add {_BY_HAND}.")
        return {"cluster_detection_method": "slurm"}
    if None in given or not args.multiprocess_gpu:
        raise P5Error(f"{_BY_HAND} go together, and with --multiprocess_gpu.")
    if not (parts := re.fullmatch(r"(.+):(\d{1,5})", address)):
        raise P5Error(f"--coordinator_address is {address!r}, but must be HOST:PORT.")
    if not 0 <= index < count:
        raise P5Error(f"--process_index must be from 0 to below --process_count, which is {count}.")
    return {
        "coordinator_address": address,
        "num_processes": count,
        "process_id": index,
        "cluster_detection_method": "deactivate",
        # JAX listens on every interface unless it is told otherwise.
        "coordinator_bind_address": address if parts[1] in ("localhost", "127.0.0.1", "[::1]") else None,
    }
