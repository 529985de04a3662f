"""The checks that need a GPU, in slices that fit a short loan. It writes reports, not weights, to OUT.

    python -m benchmarks.gpu precision OUT --reviews DATA [--model FOLDER]
    python -m benchmarks.gpu speed OUT --reviews DATA --sequences DATA [--model FOLDER] [--work train]
    python -m benchmarks.gpu run OUT --sequences DATA --recipe small [--model FOLDER]

`run` trains for --seconds, and goes on from there when it is called again. Once training has ended, the next
call evaluates. It needs no TensorFlow, DuckDB or network: give it prepared data and a model's folder.
"""

import argparse
import contextlib
import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import optax

import p5_jax
from p5_jax.cli import process
from p5_jax.data.dataset import Dataset
from p5_jax.feeds.feed import Feed
from p5_jax.model.loss import summed_loss
from p5_jax.model.pretrained import T5_SMALL
from p5_jax.model.weights import AbstractModel
from p5_jax.training import setup
from p5_jax.training.log import LOG_FILE

_TRAIN = """
import json, sys
from p5_jax.cli import process
process.set_up()
import p5_jax
data, run, name, settings = sys.argv[1:]
p5_jax.train(data, run, p5_jax.recipe(name, **json.loads(settings)))
"""


def precision(args: argparse.Namespace) -> None:
    """Relative errors of bfloat16, plain and fused, against float32."""
    recipe = p5_jax.recipe("paper", pretrained=args.model, attention_dropout=False, word_embeddings="zeros")
    builder = setup.new_builder(Dataset(args.reviews), recipe)
    (config, given), batch = setup.starting_model(recipe, builder), Feed(builder, 0).batch(2, 0)
    weights = jax.jit(lambda given: AbstractModel(config).initial(0) | given)(given)

    def measure(**changes: object) -> dict[str, object]:
        abstract_model = AbstractModel(dataclasses.replace(config, **changes))

        def logits(weights: dict) -> jax.Array:
            model = abstract_model.model(weights)
            return (
                model.t5.logits(model(batch, None, lambda x, rate=None: x))
                * (batch["targets"] > 0)[..., None]
            )

        gradients = jax.jit(jax.grad(lambda weights: summed_loss(abstract_model.model(weights), batch, 0)))(
            weights
        )
        biases = [gradients[f"t5.{side}_bias.table"] for side in ("encoder", "decoder")]
        return {"logits": jax.jit(logits)(weights), "gradients": gradients, "position bias gradients": biases}

    with jax.default_matmul_precision("highest"):
        exact = measure(dtype="float32")
    errors = {
        name: {
            key: float(optax.tree.norm(optax.tree.sub(x, exact[key])) / optax.tree.norm(exact[key]))
            for key, x in found.items()
        }
        for name, found in (
            ("plain", measure(dtype="bfloat16")),
            ("fused", measure(dtype="bfloat16", fused_attention=True)),
        )
    }
    (args.out / "precision.json").write_text(
        json.dumps({"device": jax.devices()[0].device_kind, **errors}, indent=1)
    )


def speed(args: argparse.Namespace) -> None:
    name = f"speed-{Path(args.model).name}-{args.work}"
    command = [
        sys.executable,
        "-m",
        "benchmarks.speed",
        args.work,
        "--model",
        args.model,
        "--scale",
        str(args.scale),
    ]
    command += ["--reviews", args.reviews, "--sequences", args.sequences, "--profile", str(args.out / name)]
    with (args.out / f"{name}.txt").open("w") as report:
        subprocess.run(command, stdout=report, check=True, timeout=args.seconds)


def run(args: argparse.Namespace) -> None:
    name = f"{args.recipe}-{Path(args.sequences).name}"
    folder, out = args.runs / name, args.out / name
    settings = {"feed": "direct", **json.loads(args.settings)}
    settings |= {"pretrained": args.model} if args.model and args.recipe != "compact" else {}
    if (done := args.runs / f"{name}.trained").exists():
        p5_jax.evaluate(folder, out)
    else:
        with subprocess.Popen(
            [sys.executable, "-c", _TRAIN, args.sequences, folder, args.recipe, json.dumps(settings)]
        ) as child:
            with contextlib.suppress(subprocess.TimeoutExpired):
                if child.wait(args.seconds):
                    sys.exit(child.returncode)
                done.touch()
            child.terminate()  # it saves first
        print("LoadedRun. Call again to evaluate." if done.exists() else "Call again to go on training.")
    out.mkdir(exist_ok=True)
    shutil.copy(folder / LOG_FILE, out)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    steps, add = {step.__name__: step for step in (precision, speed, run)}, parser.add_argument
    add("step", choices=steps)
    add("out", type=Path)
    add("--reviews", metavar="DATA", help="prepared data with ratings and reviews")
    add("--sequences", metavar="DATA", help="prepared data to rank on, or for `run` to train on")
    add("--model", help="default: t5-small, or for `run` the recipe's own")
    add("--work", default="train", help="of benchmarks.speed")
    add("--scale", type=float, default=1.0, help="likewise")
    add("--recipe", default="compact")
    add("--settings", default="{}", metavar="JSON", help="changes to the recipe")
    add("--runs", type=Path, default=Path("out/gpu-runs"), metavar="FOLDER", help="where weights stay")
    add("--seconds", type=float, default=500)
    args = parser.parse_args()
    if args.step != "run":
        args.model = args.model or T5_SMALL
    process.set_up()
    args.out.mkdir(parents=True, exist_ok=True)
    steps[args.step](args)


if __name__ == "__main__":
    main()
