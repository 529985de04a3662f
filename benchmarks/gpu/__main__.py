"""Everything that is measured on a GPU, side by side, within ten minutes. It prints its tables as Markdown.

    python -m benchmarks.gpu KIT OUT --beauty DATA --instruments DATA --steam DATA

Given the prepared data sets, it first packs them into the folder KIT, with shrunken pretrained weights and
the wheels that a bare host lacks. Copy this checkout and KIT to the GPU's host, which needs no network,
TensorFlow or DuckDB, and run the command there without those three flags. OUT gets reports, but no weights.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.gpu import kit, tables
from benchmarks.gpu.turns import side_by_side

TEXT_PROMPTS = ["1-6", "2-3", "3-9", "4-2"]
# Each run's recipe, data set, changes to the recipe, and the prompts that it is evaluated on.
RUNS = {
    "compact-beauty": ("compact", "beauty", {}, ["2-3", "5-9"]),
    "small-instruments": ("small", "instruments", {}, [*TEXT_PROMPTS, "4-1"]),
    "small-steam": ("small", "steam", {}, TEXT_PROMPTS),
    # The paper's ten epochs would not fit in the time.
    "paper-beauty": ("paper", "beauty", {"item_ids": "given", "steps": 3000, "validations": 1}, ["2-3"]),
}
SPEEDS = ("train", "train-small", "train-compact", "top", "greedy")


def jobs(
    folder: Path, models: dict[str, Path], out: Path, settings: dict[str, object]
) -> dict[str, list[object]]:
    """Each job's arguments to Python."""
    data, found = folder / kit.DATA, {}
    for name, (recipe, data_set, changes, prompts) in RUNS.items():
        changes = changes | ({"pretrained": str(models[recipe])} if recipe in models else {}) | settings
        found[name] = [
            "-m",
            "benchmarks.gpu.run",
            data / data_set,
            out / name,
            recipe,
            json.dumps(changes),
            *prompts,
        ]
    found["precision"] = ["-m", "benchmarks.gpu.precision", data / "instruments", models["paper"], out]
    for work in SPEEDS:
        found[work] = ["-m", "benchmarks.speed", work, "--reviews", data / "instruments"]
        found[work] += [
            "--sequences",
            data / "beauty",
            "--model",
            models["paper"],
            "--small-model",
            models["small"],
        ]
    found["train"] += ["--profile", out / "profile"]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("kit", type=Path)
    add("out", type=Path)
    for name in kit.DATA_SETS:
        add(f"--{name}", type=Path, metavar="DATA")
    add("--host-python", default="3.12", metavar="VERSION", help="to fetch wheels for")
    add("--jobs", nargs="+", choices=[*RUNS, "precision", *SPEEDS], help="default: all")
    add("--settings", type=json.loads, default={}, metavar="JSON", help="changes to every run's recipe")
    add("--seconds", type=float, default=560, help="jobs that take longer are stopped")
    add("--cpu", action="store_true", help="run even with no GPU")
    args = parser.parse_args()
    if data := {name: getattr(args, name) for name in kit.DATA_SETS if getattr(args, name)}:
        kit.pack(args.kit, data, args.host_python)
    if not (args.cpu or _has_gpu()):
        sys.exit(
            f"There is no GPU here. Take {args.kit} and this checkout to one, and run the command there."
        )
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        models, packages = kit.unpack(args.kit, Path(scratch))
        paths = [packages, Path.cwd(), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        wanted = jobs(args.kit, models, args.out, args.settings)
        commands = {name: [sys.executable, "-u", *map(str, wanted[name])] for name in args.jobs or wanted}
        unfinished = side_by_side(commands, environment, args.out, args.seconds)
    (args.out / "tables.md").write_text(text := tables.of(args.out, SPEEDS))
    print(text)
    if unfinished:
        sys.exit(f"These failed or ran out of time: {', '.join(unfinished)}. Their logs are in {args.out}.")


def _has_gpu() -> bool:
    try:
        return subprocess.run(["nvidia-smi", "-L"], check=False).returncode == 0
    except FileNotFoundError:
        return False


main()
