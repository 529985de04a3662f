"""Keeps one job running on machines that are reached by SSH.

The job is detached from every connection, and each call to a worker is short and can be repeated.
So a dropped network or a closed laptop costs the job nothing.
"""

import dataclasses
import re
import shlex
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from launch.archive import UNPACK
from launch.cloud import Cloud
from launch.job import BAD_INPUT, GRACE, RUNS_ON, TERMINATED, Job, Log, Patience
from launch.machines import Machines, State
from launch.shell import LaunchError, Shell, say

# A reply is framed, to tell it from a login banner, and a script's failure from that of ssh or gcloud.
_MARK = "@p5-jax@"
_REPLY = re.compile(rf".*{_MARK}\n(.*){_MARK}(\d+)\n".encode(), re.DOTALL)
_TAKEN = {str(TERMINATED), "vanished", "none"}  # the statuses after a SIGTERM, a reboot and a new disk
_HALTED = "halted"  # by the launcher, since another worker had ended
_CALL_SECONDS, _SET_UP_SECONDS = 300, 3600


class Interrupted(Exception):
    """The job ended through no fault of its own."""


@dataclasses.dataclass(frozen=True)
class Report:
    """A worker's answer to `worker.sh look`."""

    status: str = "none"  # or running, stopped, vanished, or an exit status
    digest: str = ""
    unread: bytes = b""


class Remote:
    """Runs a job on every host, and follows it to its end."""

    def __init__(self, shell: Shell, machines: Machines, job: Job) -> None:
        self._shell, self._machines, self._job = shell, machines, job
        self._answered = False  # whether the provider ever has
        self._held = False  # whether this launcher has made or used the machines

    def run(self, archive: Path) -> int:
        """From nothing to the job's exit status."""
        for restart in range(self._job.restarts + 1):
            try:
                self._acquire()
                self._start(archive)
                return self._follow()
            except Interrupted as reason:
                more = restart < self._job.restarts
                say(
                    f"{reason} "
                    + (f"Restart {restart + 1} of {self._job.restarts}." if more else "No restarts left.")
                )
        return TERMINATED

    def logs(self) -> int:
        self._require_ready()
        logs = self._logs()
        while "running" in (statuses := self._show(logs)):
            pass
        return _exit_status(statuses)

    def stop(self) -> None:
        self._require_ready()
        self._worker("stop", str(GRACE), "for-good")

    def delete(self) -> None:
        """Stops the job first, so that it saves and no other launcher takes this for a preemption."""
        machines, name = self._machines, self._job.name
        assert isinstance(machines, Cloud)
        hasty = Remote(self._shell, machines, dataclasses.replace(self._job, patience=0))
        try:
            hasty.stop()
        except (LaunchError, Interrupted) as error:
            say(f"No job was stopped. {error}")
        self._answered |= hasty._answered
        machines.has_deleted = False
        self._patiently(machines.delete, f"{name} may not have been deleted.")
        if machines.has_deleted:
            self._shell.progress(f"Deleted {name}.")
        else:
            say(f"Nothing was deleted: {machines.project} has no {name} of this kind in {machines.zone}.")

    def _acquire(self) -> None:
        machines, name = self._machines, self._job.name
        state, words = self._look()
        while state is State.CHANGING:
            state, words = self._await_change(words)
        if state in (State.ABSENT, State.ENDED) and self._held:
            raise LaunchError(f"{name} is {words}. That is no preemption, so it is not made again.")
        if state is not State.READY:
            assert isinstance(machines, Cloud)
            if state is not State.ABSENT and not (self._held and machines.spot):
                self._shell.confirm(f"{name} is {words}. Delete it, with its disks, and make it again?")
            self._shell.progress(f"Creating {name}.")
            if state is State.ABSENT:
                machines.create()
            elif self._held:  # these settings have worked before
                self._patiently(machines.recreate, f"{name} was not made again.")
            else:
                machines.recreate()
            self._held, state, words = True, State.CHANGING, "requested"
            while state is State.CHANGING and not self._shell.dry_run:
                state, words = self._await_change(words)
            if state in (State.ABSENT, State.ENDED):
                raise LaunchError(f"{name} could not be made: it is {words}.")
            if state is State.LOST:
                raise Interrupted(f"{name} is {words}.")
        self._held = True

    def _await_change(self, words: str) -> tuple[State, str]:
        say(f"{self._job.name} is {words}; waiting.")
        while (seen := self._look()) == (State.CHANGING, words):
            time.sleep(self._job.poll)
        return seen

    def _start(self, archive: Path) -> None:
        job, machines = self._job, self._machines
        # Alone, since gcloud's first connection makes and uploads a key.
        self._call(["true"])
        reports = self._reports(self._logs(), 0)
        if running := [report for report in reports if report.status == "running"]:
            job.rejoin(running[0].digest)
            if all(report.status in ("running", "0") and report.digest == job.digest for report in reports):
                return
            say("Some of its workers have ended, so all start again.")
            self._worker("stop", str(GRACE))
        count = machines.count()
        size = archive.stat().st_size / 1e6
        self._shell.progress(f"Sending {size:.1f} MB to {count} worker(s) and setting up.")
        self._call([f"{UNPACK} && {shlex.join(job.set_up())}"] * count, archive, _SET_UP_SECONDS)
        # Only now, so that no worker waits on another's installation until its rendezvous times out.
        scripts = []
        for worker in range(count):
            command = job.command(count, machines.joining(worker), machines.alone)
            shard = [f"--shard_id={worker}"] if job.sharded and count > 1 else []
            scripts.append(self._script("start", job.digest, *command, *shard))
        digests = [reply.decode(errors="replace").strip() for reply in self._call(scripts)]
        if self._shell.dry_run:
            return
        for digest in digests:
            if not digest:
                raise Interrupted("A worker lost its files before it could start.")
            job.check_own(digest.split()[-1])
        say("Started. Ctrl-C leaves it running.")

    def _follow(self) -> int:
        logs = self._logs()
        while "running" in (statuses := self._show(logs)) and set(statuses) <= {"running", "0"}:
            pass
        if self._shell.dry_run:
            return 0
        if "running" in statuses:
            self._worker("stop", str(GRACE))
            # An end by signal is now the launcher's doing, so it is no evidence of a preemption.
            ended = zip(statuses, self._show(logs), strict=True)
            statuses = [_HALTED if first == "running" and last in _TAKEN else last for first, last in ended]
        if str(BAD_INPUT) not in statuses and "stopped" not in statuses and set(statuses) != {"0"}:
            # When one worker is taken away, the others may crash for want of it.
            if _TAKEN & set(statuses):
                raise Interrupted("A worker was terminated.")
            self._check_machines()
        return _exit_status(statuses)

    def _logs(self) -> list[Log]:
        count = self._machines.count()
        return [Log(f"[{worker}] " if count > 1 else "") for worker in range(count)]

    def _show(self, logs: Sequence[Log]) -> list[str]:
        reports = self._reports(logs, self._job.poll)
        for log, report in zip(logs, reports, strict=True):
            log.show(report.unread, ended=report.status != "running")
        return [report.status for report in reports]

    def _reports(self, logs: Sequence[Log], seconds: float) -> list[Report]:
        scripts = [self._script("look", str(log.offset), f"{seconds:g}") for log in logs]
        reports = []
        for reply in self._call(scripts, timeout=_CALL_SECONDS + seconds):
            head, _, unread = reply.partition(b"\n")
            status, _, digest = head.decode().partition(" ")
            reports.append(Report(status, digest, unread) if reply else Report())
        return reports

    def _worker(self, *words: str) -> None:
        self._call([self._script(*words)] * self._machines.count())

    def _script(self, *words: str) -> str:
        """It does nothing on a worker that has not been sent the checkout."""
        command = shlex.join(["bash", "launch/worker.sh", self._job.state, *words])
        return f"[ ! -f launch/worker.sh ] || {command}"

    def _call(
        self, scripts: Sequence[str], stdin: Path | None = None, timeout: float = _CALL_SECONDS
    ) -> list[bytes]:
        """Runs each script on the worker of its number, all at once, until every worker has answered."""

        def call(worker: int) -> bytes | str:
            # A folder for each worker, since hosts may share a home.
            folder = f"p5-jobs/{self._job.name}/{worker}"
            inside = f"mkdir -p {folder} && cd {folder} && {{ {scripts[worker]}; }}"
            script = f"echo {_MARK}; ({inside}) 2>&1; echo {_MARK}$?"
            result = self._shell.attempt(self._machines.ssh(worker, script), stdin, timeout)
            if self._shell.dry_run:
                return b""
            if not (reply := _REPLY.match(result.stdout)):
                return f"Worker {worker} does not answer: {result.stderr.decode(errors='replace').strip()}"
            if int(reply[2]):
                self._check_machines()
                raise LaunchError(f"Worker {worker} failed:\n{reply[1].decode(errors='replace').strip()}")
            return reply[1]

        replies: dict[int, bytes] = {}
        patience = Patience(self._job)
        while waiting := [worker for worker in range(len(scripts)) if worker not in replies]:
            with ThreadPoolExecutor(1 if self._shell.dry_run else 64) as pool:
                results = dict(zip(waiting, pool.map(call, waiting), strict=True))
            replies |= {worker: reply for worker, reply in results.items() if isinstance(reply, bytes)}
            if problems := [problem for problem in results.values() if isinstance(problem, str)]:
                self._check_machines()
                patience.wait(problems[0])
        return [replies[worker] for worker in range(len(scripts))]

    def _check_machines(self) -> None:
        state, words = self._look()
        if state is not State.READY:
            raise Interrupted(f"{self._job.name} is {words}.")

    def _require_ready(self) -> None:
        state, words = self._look()
        if state is not State.READY and not self._shell.dry_run:
            raise LaunchError(f"{self._job.name} is {words}.")

    def _look(self) -> tuple[State, str]:
        return self._patiently(self._machines.look)

    def _patiently[T](self, ask: Callable[[], T], outcome: str = RUNS_ON) -> T:
        """A failure at the first request is a wrong setting. A later one is taken for the network's."""
        patience = Patience(self._job, outcome)
        while True:
            try:
                answer = ask()
            except LaunchError as error:
                if not self._answered:
                    raise
                patience.wait(error)
            else:
                self._answered = True
                return answer


def _exit_status(statuses: Sequence[str]) -> int:
    say(f"Exit status of each worker: {', '.join(statuses)}.")
    if str(BAD_INPUT) in statuses:
        return BAD_INPUT
    return max(int(status) if status.isdecimal() else TERMINATED for status in statuses if status != _HALTED)
