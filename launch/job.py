"""What is run, how long it is waited for, and what its workers' exit statuses mean."""

import dataclasses
import hashlib
import time
from collections.abc import Sequence

from launch.shell import LaunchError, say

COMMANDS = ("train", "eval", "infer")
BAD_INPUT = 2
TERMINATED = 143  # by SIGTERM, which `p5 train` answers by saving
GRACE = 120  # seconds from SIGTERM to SIGKILL
RUNS_ON = "A job that has started runs on, and the same command rejoins it."


@dataclasses.dataclass(frozen=True)
class Job:
    """One `p5` command, and what a host needs in order to run it."""

    name: str
    arguments: Sequence[str]  # of `p5`
    environment: Sequence[str]  # NAME=VALUE
    extras: str
    restarts: int
    poll: float  # seconds between looks
    patience: float  # seconds for which a machine or scheduler may fail to answer

    @property
    def state(self) -> str:
        """The folder of its Python, log and status, from the top of a checkout."""
        return f"out/launch/{self.name}"

    @property
    def sharded(self) -> bool:
        """Whether its workers each take a shard alone. Otherwise they join through jax.distributed."""
        return self.arguments[0] == "infer"

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii([*self.environment, *self.arguments]).encode()).hexdigest()[:12]

    def set_up(self) -> list[str]:
        return ["bash", "launch/setup.sh", self.state, self.extras]

    def command(self, workers: int, joining: Sequence[str], alone: Sequence[str] = ()) -> list[str]:
        """For one of `workers`, less its shard's number.

        `joining` are the flags that connect it to the rest, and `alone` the variables that part it from them.
        """
        flags, variables = list(joining), [*self.environment]
        if workers == 1:
            flags = []
        elif self.sharded:
            flags, variables = [f"--gin.NUM_SHARDS={workers}"], [*alone, *variables]
        # A system CUDA on LD_LIBRARY_PATH would hide the one that JAX installs.
        env = ["env", "-u", "LD_LIBRARY_PATH", "PYTHONUNBUFFERED=1", *variables]
        return [*env, f"{self.state}/venv/bin/p5", *self.arguments, *flags]

    def check_own(self, digest: str) -> None:
        if digest != self.digest:
            raise LaunchError(f"{self.name} is running another command. Use --logs, --stop or another name.")

    def rejoin(self, digest: str) -> None:
        """Called when something is already running under this name."""
        self.check_own(digest)
        say(f"{self.name} is already running this command; following it.")

    def check_outputs(self, beginnings: tuple[str, ...], problem: str) -> None:
        """Refuses an output folder that begins otherwise. One that is bound in a gin file is not seen."""
        for word in self.arguments:
            name, _, value = word.removeprefix("--gin_bindings=").removeprefix("--gin.").partition("=")
            name, value = name.strip(), value.lstrip(" '\"")
            if name in ("MODEL_DIR", "INFER_OUTPUT_DIR") and not value.startswith((*beginnings, "%")):
                raise LaunchError(f"{name} {problem}.")


class Patience:
    """Paces the tries at something that does not answer, and gives up in the end."""

    def __init__(self, job: Job, outcome: str = RUNS_ON) -> None:
        """`outcome` tells the user how things stand if it gives up."""
        self._job, self._outcome = job, outcome
        self._deadline: float | None = None

    def wait(self, problem: object) -> None:
        if self._deadline is None:
            self._deadline = time.monotonic() + self._job.patience
            say(f"{problem}\nTrying again for {self._job.patience:g} s.")
        elif time.monotonic() > self._deadline:
            raise LaunchError(f"{problem}\n{self._outcome}")
        time.sleep(self._job.poll)


class Log:
    """Prints a growing file's whole lines, each once."""

    def __init__(self, label: str = "") -> None:
        self.label, self.offset = label, 0

    def show(self, unread: bytes, ended: bool) -> None:
        # Progress bars end their lines with a carriage return.
        size = len(unread) if ended else max(unread.rfind(b"\n"), unread.rfind(b"\r")) + 1
        self.offset += size
        for line in unread[:size].splitlines():
            print(self.label + line.decode(errors="replace"), flush=True)
