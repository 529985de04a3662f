"""Runs jobs at once, since most of their time is compiling, and gives each the machine while it is timed."""

import contextlib
import fcntl
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

_JOBS = "P5_BENCHMARK_JOBS"  # names a file that lists the jobs' process groups
_DRAIN_SECONDS = 0.5  # for the work that the others have queued on the GPU


def side_by_side(
    commands: Mapping[str, Sequence[str]], environment: Mapping[str, str], out: Path, seconds: float
) -> list[str]:
    """Writes a log for each, and returns the names of those that failed or were stopped."""
    deadline, jobs, listing = time.monotonic() + seconds, {}, out.resolve() / "jobs"
    environment = os.environ | dict(environment) | {_JOBS: str(listing)}
    try:
        with listing.open("w") as groups:
            fcntl.flock(groups, fcntl.LOCK_EX)
            for name, command in commands.items():
                with (out / f"{name}.log").open("w") as log:
                    jobs[name] = subprocess.Popen(
                        command, stdout=log, stderr=log, env=environment, process_group=0
                    )
                print(jobs[name].pid, file=groups)
        for job in jobs.values():
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(max(deadline - time.monotonic(), 0))
    finally:
        _send([job.pid for job in jobs.values() if job.poll() is None], signal.SIGKILL)
        listing.unlink()
    return [name for name, job in jobs.items() if job.wait()]


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Pauses any other jobs."""
    if _JOBS not in os.environ:
        yield
        return
    with Path(os.environ[_JOBS]).open() as groups:
        fcntl.flock(groups, fcntl.LOCK_EX)
        others = [group for group in map(int, groups) if group != os.getpgrp()]
        _send(others, signal.SIGSTOP)
        try:
            time.sleep(_DRAIN_SECONDS)
            yield
        finally:
            _send(others, signal.SIGCONT)


def _send(groups: Sequence[int], number: signal.Signals) -> None:
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, number)
