"""Machines that are reached by SSH: what every kind offers, and the kind that the user already has."""

import abc
import enum
import re
from collections.abc import Sequence

from launch.shell import LaunchError


class State(enum.Enum):
    """How a set of machines stands."""

    ABSENT = enum.auto()
    CHANGING = enum.auto()  # queued, starting, in repair, or on the way out
    READY = enum.auto()
    LOST = enum.auto()  # taken away: they must be deleted and made again
    ENDED = enum.auto()  # likewise, but refused by the provider or stopped by a person


class Machines(abc.ABC):
    """The hosts that a job runs on."""

    alone: Sequence[str] = ()  # variables that make a worker use only its own devices

    @abc.abstractmethod
    def look(self) -> tuple[State, str]:
        """Their state, and the provider's words for it."""

    @abc.abstractmethod
    def count(self) -> int:
        """The workers, as of the last look."""

    @abc.abstractmethod
    def ssh(self, worker: int, script: str) -> list[str]:
        """The local command that runs `script` in a worker's login shell."""

    @abc.abstractmethod
    def joining(self, worker: int) -> list[str]:
        """The flags with which `p5` finds the other workers."""


class Hosts(Machines):
    """Each runs one process, on all its GPUs."""

    def __init__(self, hosts: Sequence[str], coordinator: str | None) -> None:
        if len(set(hosts)) < len(hosts) or not all(re.fullmatch(r"\w[\w.@:-]*", host) for host in hosts):
            raise LaunchError("Each --host must be a different [USER@]HOST, or a name from ~/.ssh/config.")
        self._hosts = hosts
        self._coordinator = coordinator or f"{hosts[0].rpartition('@')[2]}:29500"

    def look(self) -> tuple[State, str]:
        return State.READY, "ready"

    def count(self) -> int:
        return len(self._hosts)

    def ssh(self, worker: int, script: str) -> list[str]:
        options = ("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=20")
        return ["ssh", *(word for option in options for word in ("-o", option)), self._hosts[worker], script]

    def joining(self, worker: int) -> list[str]:
        return [
            "--multiprocess_gpu",
            f"--coordinator_address={self._coordinator}",
            f"--process_count={self.count()}",
            f"--process_index={worker}",
        ]
