"""Trains a recipe and evaluates it, and keeps only the report and the training log.

python -m benchmarks.gpu.run DATA OUT RECIPE SETTINGS_AS_JSON PROMPT ...
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import p5_jax
from p5_jax.cli import process

process.set_up()
data, out, recipe, settings, *prompts = sys.argv[1:]
with tempfile.TemporaryDirectory() as scratch:
    run = p5_jax.train(
        data, Path(scratch, "run"), p5_jax.recipe(recipe, feed="direct", **json.loads(settings))
    )
    Path(out).mkdir(exist_ok=True)
    shutil.copy(run.path / "train.jsonl", out)
    p5_jax.evaluate(run.path, out, prompts=prompts)
