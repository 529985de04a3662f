"""Stand-ins for gcloud, ssh, Slurm, uv and p5, chosen by the name that this file is called by.

Each refuses a flag that the real program does not document. Workers are real local processes, each with a
home of its own under $WORLD. $WORLD/calls records every call, and files beside it arrange mishaps.
"""

import contextlib
import json
import os
import shutil
import signal
import sys
import time

# pathlib and subprocess are left out, since this file starts hundreds of times.
# ruff: noqa: PTH103, PTH105, PTH107, PTH110, PTH118, PTH119, PTH123, PTH211
WORLD = os.environ["WORLD"]
MACHINE = (
    "machine-type!= maintenance-policy= image-project= image-family= boot-disk-size= scopes= "
    "provisioning-model= instance-termination-action= network= threads-per-core="
)
HOSTS = {"v6e-8": 1, "v4-16": 2}
LOGIN = "zone!= command= ssh-flag= internal-ip"
# From gcloud's reference and Slurm's manual pages. "=" marks a flag with a value, and "!" one that is needed.
FLAGS = {
    "tpus queued-resources create": "zone!= node-id!= accelerator-type!= runtime-version!= spot network=",
    "tpus queued-resources list": "zone!= filter=",
    "tpus queued-resources delete": "zone!= force async",
    "tpus tpu-vm list": "zone!= filter=",
    "tpus tpu-vm delete": "zone!= async",
    "tpus tpu-vm ssh": f"{LOGIN} worker=",
    "instance-templates create": MACHINE,
    "instance-templates list": "filter= global regions=",
    "instance-templates delete": "global region=",
    "resource-policies create workload-policy": "region!= type!= accelerator-topology=",
    "resource-policies list": "filter=",
    "resource-policies delete": "region!=",
    "instance-groups managed create": (
        "zone!= size!= template!= default-action-on-vm-failure= target-size-policy-mode= workload-policy="
    ),
    "instance-groups managed list": "zones= regions= filter=",
    "instance-groups managed list-instances": "zone!= filter=",
    "instance-groups managed delete": "zone!=",
    "ssh": f"{LOGIN} tunnel-through-iap",
    "sbatch": (
        "nodes= ntasks-per-node= gpus-per-node= gpus-per-task= signal= requeue parsable job-name= comment= "
        "output= open-mode= partition= time= cpus-per-task= cpus-per-gpu="
    ),
    "srun": "label kill-on-bad-exit= wait=",
    "squeue": "me noheader name= format=",
    "scancel": "me name=",
    "uv venv": "quiet python=",
    "uv pip install": "quiet compile-bytecode python= constraint= editable=",
}


def at(*parts):
    return os.path.join(WORLD, *parts)


def read(name, default=None):
    try:
        with open(at(name)) as file:
            return json.load(file)
    except FileNotFoundError:
        return default


def write(name, value):
    with open(at(f"{os.getpid()}.new"), "w") as file:
        json.dump(value, file)
    os.replace(file.name, at(name))


def record(name, value):
    with open(at(name), "a") as file:
        file.write(json.dumps(value) + "\n")


def once(mishap):
    try:
        os.remove(at(mishap))
    except FileNotFoundError:
        return False
    return True


def fault():
    """How this call goes wrong, by $WORLD/fault: some words, a kind, and the calls to spare and spoil."""
    words, kind, spared, spoilt = read("fault") or ("", None, 0, 0)
    if not (spoilt and f" {words} " in f" {' '.join([os.path.basename(sys.argv[0]), *sys.argv[1:]])} "):
        return None
    write("fault", [words, kind, max(spared - 1, 0), spoilt - (not spared)])
    return None if spared else kind


def parse(known, words, leading=False):
    """Flags and the other words. With `leading`, flags end at the first other word."""
    specs = {spec.rstrip("!="): spec for spec in known.split()}
    flags, rest, words = {}, [], list(words)
    while words:
        word = words.pop(0)
        if not word.startswith("--") or (leading and rest):
            rest.append(word)
            continue
        name, equals, value = word[2:].partition("=")
        if name not in specs or (equals and not specs[name].endswith("=")):
            sys.exit(f"unrecognized arguments: {word}")
        flags[name] = (value if equals else words.pop(0)) if specs[name].endswith("=") else True
    if missing := [name for name, spec in specs.items() if "!" in spec and name not in flags]:
        sys.exit(f"must be specified: {missing}")
    return flags, rest


def log_in(host, words):
    """As sshd does: the words are joined by spaces, and a shell reads them in the user's home."""
    if once("drop") or os.path.exists(at(f"down-{host}")):
        print(f"ssh: connect to host {host}: Connection timed out", file=sys.stderr)
        sys.exit(255)
    os.makedirs(home := at("homes", host), exist_ok=True)
    os.chdir(home)
    print("A login banner", flush=True)
    os.execvpe("bash", ["bash", "-c", " ".join(words)], {**os.environ, "HOME": home, "HOST": host})


def ssh(words):
    while words[0] == "-o":
        assert words[1].partition("=")[0] in ("BatchMode", "ConnectTimeout", "ServerAliveInterval")
        words = words[2:]
    log_in(words[0].rpartition("@")[2], words[1:])


def gcloud(words):
    alpha = words[0] == "alpha" and words.pop(0)
    assert words.pop(0) == "compute"
    command = max((name for name in FLAGS if words[: len(name.split())] == name.split()), key=len)
    known = f"{FLAGS[command]} project!= quiet! format= {'tunnel-through-iap' if alpha else ''}"
    flags, names = parse(known, words[len(command.split()) :])
    kind, _, verb = command.removesuffix(" workload-policy").rpartition(" ")
    assert len(names) == (verb != "list")
    name, made = "".join(names), read(kind) if kind else None
    lost = os.path.exists(at("preempted"))
    if verb == "ssh":
        if lost:
            sys.exit("ERROR: the machine is not running")
        if kind and int(flags["worker"]) >= HOSTS[made["accelerator-type"]]:
            sys.exit("ERROR: worker index is larger than the valid worker indexes on this TPU VM")
        # gcloud hands ssh the command cut at every space.
        log_in(f"{name}-{flags['worker']}" if kind else name, flags["command"].split(" "))
    elif verb == "create":
        create(kind, name, flags)
    elif verb == "list":
        assert flags["format"] == "json"
        print(json.dumps([{"name": "projects/p/other"}, *([describe(kind, made, lost)] if made else [])]))
    elif not made or made["name"] != name:
        sys.exit(f"ERROR: {name} was not found")
    elif verb == "list-instances":
        status = "TERMINATED" if lost else "STAGING" if once("queued") else "RUNNING"
        numbers = range(int(made["size"]))
        print(json.dumps([{"instance": f"zones/z/{name}-{n}", "instanceStatus": status} for n in numbers]))
    else:
        delete(kind, flags, lost)


def create(kind, name, flags):
    if read(kind):
        sys.exit(f"ERROR: {name} already exists")
    if kind == "instance-groups managed":
        policy = flags.get("workload-policy")
        if not read("instance-templates") or (policy and not read("resource-policies")):
            sys.exit("ERROR: a resource was not found")
        assert read("instance-templates")["name"] == flags["template"]
        if policy:
            made = read("resource-policies")
            assert (
                policy
                == f"projects/{flags['project']}/regions/{made['region']}/resourcePolicies/{made['name']}"
            )
    write(kind, {"name": name, **flags})
    write("queued", True)
    if kind == "tpus queued-resources" and not read("refuse"):
        write("tpus tpu-vm", {"name": flags["node-id"], "accelerator-type": flags["accelerator-type"]})


def describe(kind, made, lost):
    found = {"name": f"projects/p/locations/z/things/{made['name']}"}
    if kind == "tpus queued-resources":
        state = "SUSPENDED" if lost else "WAITING_FOR_RESOURCES" if once("queued") else "ACTIVE"
        found["state"] = read("refuse") or {"state": state, "stateInitiator": read("initiator", "SERVICE")}
    elif kind == "tpus tpu-vm":
        hosts, networks = HOSTS[made["accelerator-type"]], read("networks", 1)
        found |= {
            "state": "READY",
            "acceleratorType": made["accelerator-type"],
            "networkEndpoints": [{}] * hosts * networks,
        }
        found |= {"networkConfigs": [{}] * networks} if networks > 1 else {"networkConfig": {}}
    elif kind == "instance-groups managed":
        found["targetSize"] = int(made["size"])
    return found


def delete(kind, flags, lost):
    if kind in ("instance-templates", "resource-policies"):
        assert not read("instance-groups managed"), "it is in use"
    else:
        assert kind != "tpus queued-resources" or lost or flags.get("force")
        shutil.rmtree(at("homes"), ignore_errors=True)
        for name in ("preempted", "tpus tpu-vm"):
            once(name)
    once(kind)


def start(words, variables):
    return os.posix_spawnp(words[0], words, {**os.environ, **variables})


def sbatch(words):
    flags, script = parse(FLAGS["sbatch"], words, leading=True)
    assert flags["open-mode"] == "append" and flags["requeue"] and flags["parsable"]
    if "cpus-per-task" in flags and "cpus-per-gpu" in flags:
        sys.exit("sbatch: fatal: --cpus-per-gpu is mutually exclusive with --cpus-per-task")
    ready, tell = os.pipe()
    if os.fork():
        os.read(ready, 1)
        return print(41)
    os.setsid()
    # Like Slurm's own daemon, this one outlives the signal that cancels its job.
    signal.signal(signal.SIGTERM, lambda *_: None)
    write("job", {**flags, "group": os.getpid()})
    log = os.open(flags["output"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.write(tell, b".")
    tasks, restarts = int(flags["nodes"]) * int(flags["ntasks-per-node"]), 0
    while not restarts or once("requeued"):
        variables = {"SLURM_JOB_ID": "41", "SLURM_NTASKS": str(tasks)}
        variables |= {"SLURM_RESTART_COUNT": str(restarts)} if restarts else {}
        variables |= {"SLURM_CPUS_PER_TASK": flags["cpus-per-task"]} if "cpus-per-task" in flags else {}
        os.waitpid(start(["bash", *script], variables), 0)
        restarts += 1
    once("job")


def srun(words):
    signal.signal(signal.SIGTERM, lambda *_: None)
    _, command = parse(FLAGS["srun"], words, leading=True)
    numbers = map(str, range(int(os.environ["SLURM_NTASKS"])))
    tasks = [start(command, {"SLURM_PROCID": number, "HOST": f"task-{number}"}) for number in numbers]
    codes = [os.waitstatus_to_exitcode(os.waitpid(task, 0)[1]) for task in tasks]
    sys.exit(max(code if code >= 0 else 128 - code for code in codes))


def squeue(words):
    flags, _ = parse(FLAGS["squeue"], words)
    if (job := read("job")) and job["job-name"] == flags["name"]:
        print(flags["format"].replace("%i", "41").replace("%k", job["comment"]))


def scancel(words):
    flags, _ = parse(FLAGS["scancel"], words)
    if (job := read("job")) and job["job-name"] == flags["name"]:
        os.killpg(job["group"], signal.SIGTERM)


def scontrol(words):
    assert words == ["requeue", "41"]
    write("requeued", True)


def uv(words):
    command = "uv venv" if words[0] == "venv" else "uv pip install"
    flags, rest = parse(FLAGS[command], words[len(command.split()) - 1 :])
    if command == "uv venv":
        os.makedirs(f"{rest[0]}/bin")
        for name in ("python", "p5"):
            os.symlink(at("bin", "uv"), f"{rest[0]}/bin/{name}")
    elif read("no-wheel") or not os.path.exists(flags["constraint"]):
        sys.exit("No solution found when resolving dependencies")
    elif not any(os.path.exists(f"{folder}/editdistance.py") for folder in rest):
        sys.exit("Failed to build editdistance: this host has no C++ compiler")


def p5(words):
    """Does the next thing in $WORLD/plan-HOST: an exit status or a mishap. By default it succeeds."""
    host = os.environ["HOST"]
    signal.signal(signal.SIGTERM, lambda *_: (print(f"{host} saved"), sys.exit(143)))
    fate, *later = read(f"plan-{host}") or [0]
    write(f"plan-{host}", later)
    record("runs", {"host": host, "words": words, "env": dict(os.environ)})
    print(f"{host} began")
    flags = dict(word.split("=", 1) for word in words if word.startswith(("--coordinator_", "--process_")))
    if flags:
        meet(flags["--coordinator_address"], int(flags["--process_count"]), int(flags["--process_index"]))
    if fate == "wait":
        wait_while("calls")
    elif fate in ("preempted", "drop"):
        write(fate, True)
        wait_while(fate)
    elif fate == "reboot":
        os.killpg(0, signal.SIGKILL)
    elif fate:
        sys.exit(fate)
    print(f"{host} ended", end="")


def wait_while(name):
    """Until that file goes, the test ends or 30 s pass."""
    for _ in range(600):
        if os.path.exists(at(name)) and not os.path.exists(at("finish")):
            time.sleep(0.05)


def meet(address, count, index):
    """A rendezvous on loopback, which works only if every worker was told the same thing."""
    import socket

    host, port = address.split(":")
    assert host == "127.0.0.1"
    if index == 0:
        with socket.create_server((host, int(port))) as server:
            server.settimeout(10)
            print("met", sorted(server.accept()[0].recv(1)[0] for _ in range(count - 1)))
        return
    for _ in range(500):
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection((host, int(port))) as peer:
            return peer.sendall(bytes([index]))
        time.sleep(0.02)


def main():
    name = os.path.basename(sys.argv[0])
    record("calls", [name, *sys.argv[1:]])
    if (kind := fault()) == "error":
        # Compute Engine's lists only warn, unless they are told otherwise.
        is_lenient = os.environ.get("CLOUDSDK_COMPUTE_ALLOW_PARTIAL_ERROR", "true").lower() == "true"
        if not (is_lenient and "list" in sys.argv and "tpus" not in sys.argv):
            sys.exit("ERROR: 503, the service is unavailable")
        print("WARNING: Some requests did not succeed.", file=sys.stderr)
        print("[]")
    elif kind != "silence":  # in which it does nothing, prints nothing and exits with 0
        globals()[name](sys.argv[1:])
