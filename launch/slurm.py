"""Submits the job from a Slurm login node. Slurm and slurm.sh requeue it, so the launcher may leave."""

import dataclasses
import re
import time
from collections.abc import Sequence

from launch.job import GRACE, RUNS_ON, TERMINATED, Job, Log, Patience
from launch.shell import CHECKOUT, LaunchError, Shell, say

_CPUS_PER_TASK = 4  # Slurm's default of one would leave the GPU waiting for its batches


@dataclasses.dataclass(frozen=True)
class Slurm:
    """Submits a job with sbatch."""

    shell: Shell
    job: Job
    nodes: int
    gpus: int  # on each node
    flags: Sequence[str]  # for sbatch

    def run(self) -> int:
        if queued := self._queued():
            self.job.rejoin(queued[0].partition(" ")[2])
        else:
            self._submit()
        return 0 if self.shell.dry_run else self.logs()

    def logs(self) -> int:
        state, log, patience = CHECKOUT / self.job.state, Log(), Patience(self.job)
        while True:
            try:
                ended = not self._queued()
            except LaunchError as error:
                patience.wait(error)
                continue
            patience = Patience(self.job)
            if (state / "log").exists():
                with (state / "log").open("rb") as file:
                    file.seek(log.offset)
                    log.show(file.read(), ended)
            if ended:
                break
            time.sleep(self.job.poll)
        status = (state / "status").read_text().strip() if (state / "status").exists() else ""
        if not status.isdecimal():
            say("The job has left no exit status: it was cancelled, killed or never submitted.")
            return TERMINATED
        say(f"Exit status: {status}.")
        return int(status)

    def stop(self) -> None:
        self.shell.output(["scancel", "--me", f"--name={self._name}"])
        patience = Patience(self.job, "It may not have been stopped.")
        while self._queued():
            patience.wait(f"{self.job.name} is still in Slurm's queue.")

    @property
    def _name(self) -> str:
        return f"p5-{self.job.name}"

    def _queued(self) -> list[str]:
        """Each job's number, and its comment, which holds the command's digest."""
        words = ["squeue", "--me", "--noheader", f"--name={self._name}", "--format=%i %k"]
        return self.shell.output(words).splitlines()

    def _submit(self) -> None:
        job, tasks = self.job, self.nodes * self.gpus
        self.shell.progress("Setting up.")
        self.shell.output(job.set_up())
        if not self.shell.dry_run:
            state = CHECKOUT / job.state
            (state / "status").unlink(missing_ok=True)
            if (state / "log").exists():
                (state / "log").replace(state / "log.previous")
        command = job.command(tasks, ["--multiprocess_gpu"])
        if job.sharded and tasks > 1:
            command = ["bash", "-c", 'exec "$@" --shard_id="$SLURM_PROCID"', "shard", *command]
        sets_cpus = any(flag.startswith("--cpus-per-") for flag in self.flags)  # Slurm takes only one kind
        reply = self.shell.output(
            [
                "sbatch",
                f"--nodes={self.nodes}",
                f"--ntasks-per-node={self.gpus}",
                # Joined tasks must see all their node's GPUs: JAX picks one by the task's number.
                "--gpus-per-task=1" if job.sharded else f"--gpus-per-node={self.gpus}",
                *([] if sets_cpus else [f"--cpus-per-task={_CPUS_PER_TASK}"]),
                f"--signal=TERM@{GRACE}",
                "--requeue",
                *self.flags,
                # These come last, since following the job depends on them.
                "--parsable",
                f"--job-name={self._name}",
                f"--comment={job.digest}",
                f"--output={job.state}/log",
                "--open-mode=append",
                "launch/slurm.sh",
                job.state,
                str(job.restarts),
                *command,
            ]
        )
        if number := re.search(r"(?m)^(\d+)(;.*)?$", reply):
            say(f"Submitted job {number[1]}. Ctrl-C leaves it running.")
        elif not self.shell.dry_run:
            raise LaunchError(f"sbatch answered {reply!r}, with no job's number. {RUNS_ON}")
