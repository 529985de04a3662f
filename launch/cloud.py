"""A Cloud TPU VM or slice, through the TPU API's queued resources or through Compute Engine."""

import abc
import contextlib
import dataclasses
import json
import math
import re
from collections.abc import Sequence
from typing import Any

from launch.machines import Machines, State
from launch.shell import LaunchError, Shell

RUNTIMES = {"v6e": "v2-alpha-tpuv6e", "v5p": "v2-alpha-tpuv5", "v5litepod": "v2-alpha-tpuv5-lite"}
OLDER_RUNTIME = "tpu-ubuntu2204-base"
IMAGES = {"tpu7x": "ubuntu-accel-2404-amd64-tpu-tpu7x"}
OLDER_IMAGE = "ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e"
_NODE_STATES = {
    "READY": State.READY,
    "PREEMPTED": State.LOST,
    "TERMINATED": State.LOST,
    "STOPPED": State.ENDED,
}
_KEEP_ALIVE = "--ssh-flag=-oServerAliveInterval=20"


@dataclasses.dataclass
class Cloud(Machines):
    """What the routes to Google Cloud share: making, watching and deleting machines through gcloud."""

    shell: Shell
    name: str
    project: str
    zone: str
    spot: bool
    create_flags: Sequence[str]
    ssh_flags: Sequence[str]
    has_deleted: bool = dataclasses.field(default=False, init=False)  # whether it has found anything to

    # Without these, the TPU runtime joins all of a slice's hosts, each of which has four chips.
    alone = ("TPU_PROCESS_BOUNDS=1,1,1", "TPU_CHIPS_PER_PROCESS_BOUNDS=2,2,1", "TPU_VISIBLE_CHIPS=0,1,2,3")

    @abc.abstractmethod
    def create(self) -> None:
        """Asks for the machines, and does not wait for them."""

    @abc.abstractmethod
    def delete(self) -> None:
        """Deletes whatever exists of them, and returns only if they are then seen to be gone."""

    def recreate(self) -> None:
        self.delete()
        self.create()

    def joining(self, worker: int) -> list[str]:
        return ["--multihost"]

    def _gcloud(self, command: str, *words: str, group: str = "compute") -> list[str]:
        return ["gcloud", *group.split(), *command.split(), *words, f"--project={self.project}", "--quiet"]

    def _run(self, command: str, *words: str) -> None:
        self.shell.output(self._gcloud(command, *words))

    def _list(self, command: str, *words: str) -> list[Any]:
        """An empty list is printed as [], so a reply with nothing in it proves nothing."""
        reply = self.shell.output(self._gcloud(command, *words, "--format=json"), timeout=300)
        with contextlib.suppress(ValueError):
            if isinstance(found := [] if self.shell.dry_run else json.loads(reply), list):
                return found
        raise LaunchError(f"gcloud compute {command} answered {reply[:200]!r}, which is not a list.")

    def _find(self, kind: str, name: str, *words: str) -> Any:
        """By listing, since `describe` fails alike for a missing resource and a dropped network."""
        return next((x for x in self._list(f"{kind} list", *words) if _last(x["name"]) == name), None)

    def _remove(self, kind: str, name: str, listing: Sequence[str], *words: str) -> None:
        if self._find(kind, name, *listing) or self.shell.dry_run:
            self.has_deleted = True
            self._run(f"{kind} delete", name, *words)
            if self._find(kind, name, *listing):
                raise LaunchError(f"gcloud compute {kind} still lists {name}, after deleting it.")

    @property
    def _here(self) -> str:
        return f"--zone={self.zone}"


@dataclasses.dataclass
class QueuedTpu(Cloud):
    """A request and its node, with one name. A node that was made without a request serves too."""

    accelerator: str | None
    runtime: str | None

    def __post_init__(self) -> None:
        self._node: Any = None
        self._family, _, size = (self.accelerator or "v6e-1").partition("-")
        if not size.isdecimal():
            raise LaunchError(f"--accelerator-type={self.accelerator} must be like v6e-16 or v5litepod-8.")
        self._size = int(size)

    def look(self) -> tuple[State, str]:
        request = self._find("tpus queued-resources", self.name, self._here)
        if request and (state := request.get("state", {}).get("state", "CREATING")) != "ACTIVE":
            if state == "FAILED":
                error = request["state"].get("failedData", {}).get("error", {})
                return State.ENDED, f"FAILED ({error.get('message', 'no reason given')})"
            if state == "SUSPENDED":
                return State.ENDED if request["state"].get("stateInitiator") == "USER" else State.LOST, state
            return State.CHANGING, state
        self._node = self._find("tpus tpu-vm", self.name, self._here)
        if not self._node:
            return (State.CHANGING, "without a node") if request else (State.ABSENT, "absent")
        state, kind = self._node.get("state", "CREATING"), self._node.get("acceleratorType")
        if self.accelerator and kind and kind != self.accelerator:
            raise LaunchError(
                f"{self.name} is a {kind}, not a {self.accelerator}. Use another name, or --delete."
            )
        if state == "READY" and not self.count():
            raise LaunchError(f"{self.name} is READY, but lists no workers.")
        return _NODE_STATES.get(state, State.CHANGING), state

    def count(self) -> int:
        if self._node:
            # Each worker has an endpoint on each of the node's networks.
            networks = len(self._node.get("networkConfigs", ())) or 1
            return len(self._node.get("networkEndpoints", ())) // networks
        # A dry run has no node to ask. These two families are sized in chips, and the others in cores.
        chips = self._size if self._family in ("v6e", "v5litepod") else self._size // 2
        return 1 if self._size <= 8 else chips // 4

    def ssh(self, worker: int, script: str) -> list[str]:
        # Not --worker=all, which mixes the workers' output and cannot give each its own input.
        flags = (self._here, f"--worker={worker}", _KEEP_ALIVE, *self.ssh_flags)
        group = "alpha compute" if "--tunnel-through-iap" in flags else "compute"  # only alpha has that flag
        return self._gcloud("tpus tpu-vm ssh", self.name, *flags, f"--command={script}", group=group)

    def create(self) -> None:
        self._run(
            "tpus queued-resources create",
            self.name,
            self._here,
            f"--node-id={self.name}",
            f"--accelerator-type={self.accelerator}",
            f"--runtime-version={self.runtime or RUNTIMES.get(self._family, OLDER_RUNTIME)}",
            *(["--spot"] if self.spot else []),
            *self.create_flags,
        )

    def delete(self) -> None:
        self._remove("tpus queued-resources", self.name, [self._here], self._here, "--force")
        self._remove("tpus tpu-vm", self.name, [self._here], self._here)


@dataclasses.dataclass
class InstanceGroup(Cloud):
    """A managed instance group, even for one host: it outlives a preemption, so its absence is deliberate."""

    machine_type: str | None
    topology: str | None
    image: str | None

    def __post_init__(self) -> None:
        self._instances: list[str] = []
        self._part = f"p5-jax-{self.name}"  # the name of the group's template and of its policy
        self._region = self.zone.rpartition("-")[0]
        self._size = 1
        if self.topology:
            each = re.fullmatch(r".+-([1-9]\d*)t(-tpu)?", self.machine_type or "")
            if not each or not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){1,2}", self.topology):
                raise LaunchError("--topology must be like 4x4, with a --machine-type like ct6e-standard-4t.")
            self._size, rest = divmod(math.prod(map(int, self.topology.split("x"))), int(each[1]))
            if rest:
                raise LaunchError(f"{self.topology} is not a whole number of {self.machine_type} hosts.")

    def look(self) -> tuple[State, str]:
        group = self._find("instance-groups managed", self.name, f"--zones={self.zone}")
        if not group:
            return State.ABSENT, "absent"
        members = self._list("instance-groups managed list-instances", self.name, self._here)
        states = {member.get("instanceStatus", "PENDING") for member in members}
        words = " and ".join(sorted(states)) or "PENDING"
        if any(member.get("currentAction") == "DELETING" for member in members):
            return State.CHANGING, "being deleted"
        if states & {"STOPPED", "TERMINATED", "SUSPENDED"}:
            return State.LOST, words
        if states == {"RUNNING"} and len(members) == group["targetSize"]:
            self._instances = sorted(_last(member["instance"]) for member in members)
            return State.READY, words
        # A group that lacks quota or capacity waits in silence, so its reasons are passed on.
        tries = [member.get("lastAttempt", {}).get("errors", {}) for member in members]
        bulk = group.get("status", {}).get("bulkInstanceOperation", {})
        tries.append(bulk.get("lastProgressCheck", {}).get("error", {}))
        reasons = {error["message"] for errors in tries for error in errors.get("errors", [])}
        return State.CHANGING, " ".join([words, *sorted(reasons)])

    def count(self) -> int:
        return len(self._instances) or self._size

    def ssh(self, worker: int, script: str) -> list[str]:
        instance = self._instances[worker] if self._instances else f"INSTANCE_{worker}"
        return self._gcloud("ssh", instance, self._here, _KEEP_ALIVE, *self.ssh_flags, f"--command={script}")

    def create(self) -> None:
        self._remove_parts()  # left by a try that failed, perhaps with other settings
        family = (self.machine_type or "").partition("-")[0]
        self._run(
            "instance-templates create",
            self._part,
            f"--machine-type={self.machine_type}",
            "--maintenance-policy=TERMINATE",
            "--image-project=ubuntu-os-accelerator-images",
            f"--image-family={self.image or IMAGES.get(family, OLDER_IMAGE)}",
            "--boot-disk-size=100GB",
            "--scopes=cloud-platform",
            *(["--threads-per-core=1"] if self.machine_type == "ct6e-standard-8t" else []),  # it needs this
            *(["--provisioning-model=SPOT", "--instance-termination-action=STOP"] if self.spot else []),
            *self.create_flags,
        )
        flags = [
            f"--size={self._size}",
            f"--template={self._part}",
            "--default-action-on-vm-failure=do-nothing",
        ]
        if self._size > 1:
            policy = ("--type=high-throughput", f"--accelerator-topology={self.topology}")
            self._run(
                "resource-policies create workload-policy", self._part, f"--region={self._region}", *policy
            )
            path = f"projects/{self.project}/regions/{self._region}/resourcePolicies/{self._part}"
            flags += ["--target-size-policy-mode=bulk", f"--workload-policy={path}"]
        self._run("instance-groups managed create", self.name, self._here, *flags)

    def delete(self) -> None:
        self._remove("instance-groups managed", self.name, [f"--zones={self.zone}"], self._here)
        self._remove_parts()

    def _remove_parts(self) -> None:
        self._remove("instance-templates", self._part, [])
        self._remove(
            "resource-policies", self._part, [f"--filter=region:{self._region}"], f"--region={self._region}"
        )


def _last(path: str) -> str:
    return path.rpartition("/")[2]
