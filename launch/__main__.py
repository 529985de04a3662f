"""Runs `p5 train`, `eval` or `infer` on other machines, and starts it again when they are taken away.

python -m launch tpu NAME --project P --zone Z --accelerator-type v6e-16 --spot -- train --gin_file=...
python -m launch tpu NAME --project P --zone Z --delete
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from launch import archive
from launch.cloud import Cloud, InstanceGroup, QueuedTpu
from launch.job import BAD_INPUT, COMMANDS, TERMINATED, Job
from launch.machines import Hosts, Machines
from launch.remote import Interrupted, Remote
from launch.shell import LaunchError, Shell, say
from launch.slurm import Slurm

ROUTES = {
    "tpu": "a TPU VM or slice, through the TPU API's queued resources",
    "gce": "a TPU VM or slice, through Compute Engine",
    "ssh": "GPU hosts that you can log in to",
    "slurm": "a Slurm cluster, from its login node",
}


def _like(pattern: str, wanted: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.DOTALL | re.ASCII):
            raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")
        return text

    return check


def _at_least(least: float, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= kind(text) < float("inf"):
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return kind(text)

    return number


def _add_arguments(parser: argparse.ArgumentParser, route: str) -> None:
    add, cloud = parser.add_argument, route in ("tpu", "gce")
    name = _like(r"[a-z]([a-z0-9-]{0,48}[a-z0-9])?", "up to 50 lower-case letters, digits and inner hyphens")
    add("name", type=name, help="of the job, and of any machines made for it")

    def repeated(flag: str, metavar: str, text: str, check: Callable[[str], str] = str) -> None:
        add(flag, action="append", default=[], type=check, metavar=metavar, help=f"{text}; may be repeated")

    if cloud:
        add("--project", required=True)
        add("--zone", required=True, type=_like(r"[a-z]+-[a-z0-9]+-[a-z0-9]+", "a zone, such as us-east5-b"))
        add("--spot", action="store_true", help="cheaper machines, which are made again when preempted")
        add("--delete-after", action="store_true", help="delete the machines when the job ends")
        add("--yes", action="store_true", help="do not ask before deleting")
        repeated("--create-flag", "=FLAG", "for gcloud's create, as in --create-flag=--network=mine")
        repeated("--login-flag", "=FLAG", "for gcloud's ssh, as in --login-flag=--internal-ip")
    if route == "tpu":
        add("--accelerator-type", help="such as v6e-16 or v5litepod-8")
        add("--runtime-version", help="by default, the one for that type")
    elif route == "gce":
        add("--machine-type", help="such as ct6e-standard-4t")
        add("--topology", help="such as 4x4; without it, one host")
        add("--image-family", help="by default, the one for that type")
    elif route == "ssh":
        add("--host", action="append", required=True, help="[USER@]HOST; may be repeated")
        add("--coordinator", metavar="HOST:PORT", help="the first host, as the others reach it")
    else:
        add("--nodes", type=_at_least(1, int), default=1)
        add("--gpus-per-node", type=_at_least(1, int), default=1)
        repeated("--sbatch-flag", "=FLAG", "as in --sbatch-flag=--partition=gpu")
    if route != "slurm":
        repeated("--send", "PATH", "a file or folder in the checkout that git ignores, such as out/data")
    repeated("--env", "NAME=VALUE", "a variable for p5", _like(r"[A-Za-z_]\w*=.*", "NAME=VALUE"))
    add("--extras", default="tpu" if cloud else "cuda", help="to install (default: %(default)s)")
    add("--restarts", type=_at_least(0, int), default=20, help="the most to make (default: 20)")
    add("--poll", type=_at_least(0.01, float), default=15, help="seconds between looks (default: 15)")
    add("--patience", type=_at_least(0, float), default=900, help="seconds to bear silence (default: 900)")
    add("--dry-run", action="store_true", help="print every command and run none")
    instead = parser.add_argument_group("instead of a p5 command").add_mutually_exclusive_group()
    actions = {"logs": "print the log and follow it", "stop": "send SIGTERM, and do not restart"}
    for action, text in (actions | ({"delete": "stop, then delete the machines"} if cloud else {})).items():
        instead.add_argument(f"--{action}", dest="action", action="store_const", const=action, help=text)


def _parse(words: list[str]) -> tuple[argparse.Namespace, Job]:
    split = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(
        prog="python -m launch", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    routes = parser.add_subparsers(dest="route", required=True)
    for route, text in ROUTES.items():
        usage = "%(prog)s NAME [options] -- COMMAND [its flags]"
        _add_arguments(routes.add_parser(route, help=text, usage=usage, allow_abbrev=False), route)
    args, command = parser.parse_args(words[:split]), words[split + 1 :]
    if bool(command) == bool(args.action):
        raise LaunchError(
            "Give either a p5 command after --, as in `-- train ...`, or one of --logs, --stop and --delete."
        )
    if command and command[0] not in COMMANDS:
        raise LaunchError(f"What follows -- must begin with {', '.join(COMMANDS)}, not {command[0]}.")
    return args, Job(args.name, command, args.env, args.extras, args.restarts, args.poll, args.patience)


def _machines(args: argparse.Namespace, shell: Shell, job: Job) -> Machines:
    if args.route == "ssh":
        return Hosts(args.host, args.coordinator)
    shared = (shell, job.name, args.project, args.zone, args.spot, args.create_flag, args.login_flag)
    if args.route == "tpu":
        flag, kind = "--accelerator-type", args.accelerator_type
        machines: Cloud = QueuedTpu(*shared, kind, args.runtime_version)
    else:
        flag, kind = "--machine-type", args.machine_type
        machines = InstanceGroup(*shared, kind, args.topology, args.image_family)
    if job.arguments and not kind:
        raise LaunchError(f"Running a command needs {flag}.")
    if args.spot or args.delete_after:
        job.check_outputs(("gs://",), "must be a gs:// path, since these machines' disks will be deleted")
    return machines


def _launch(args: argparse.Namespace, job: Job) -> int:
    shell = Shell(args.dry_run, getattr(args, "yes", False))
    runner: Slurm | Remote
    if args.route == "slurm":
        runner = Slurm(shell, job, args.nodes, args.gpus_per_node, args.sbatch_flag)
    else:
        machines = _machines(args, shell, job)
        if machines.count() > 1:
            job.check_outputs(("gs://", "/", "~"), "must be a gs:// or absolute path that all workers share")
        runner = Remote(shell, machines, job)
    if args.action == "logs":
        return runner.logs()
    if args.action == "stop":
        runner.stop()
        return 0
    if isinstance(runner, Slurm):
        return runner.run()
    deleting = args.action == "delete" or getattr(args, "delete_after", False)
    if deleting:
        when = "now" if args.action else "when the job ends"
        shell.confirm(f"Delete {job.name} in {args.project}, {args.zone}, with its disks, {when}?")
    status = 0
    with tempfile.TemporaryDirectory() as folder:
        packed = Path(folder) / "checkout.tar.gz"
        if job.arguments:
            archive.pack(packed, args.send)  # once, so that a restart days later runs the same code
        try:
            if job.arguments:
                status = runner.run(packed)
            if deleting:
                runner.delete()
        except BaseException:
            _remind(args)
            raise
    if not deleting:
        _remind(args)
    return status


def _remind(args: argparse.Namespace) -> None:
    if "zone" in args and not args.dry_run:
        flags = f"--project {args.project} --zone {args.zone} --delete"
        say(f"Any machines are billed until: python -m launch {args.route} {args.name} {flags}")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args, job = _parse(list(sys.argv[1:] if argv is None else argv))
        status = _launch(args, job)
        return 0 if args.dry_run else status
    except (LaunchError, OSError) as error:
        say(str(error))
        return BAD_INPUT
    except Interrupted as reason:
        say(str(reason))
        return TERMINATED
    except KeyboardInterrupt:
        say("A job that has started runs on. The same command rejoins it, and --stop ends it.")
        return 130


if __name__ == "__main__":
    sys.exit(main())
