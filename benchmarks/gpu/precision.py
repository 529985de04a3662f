"""The relative errors of bfloat16, with plain and with fused attention, against float32.

python -m benchmarks.gpu.precision DATA MODEL OUT
"""

import dataclasses
import json
import sys
from pathlib import Path

import jax
import optax

import p5_jax
from p5_jax.cli import process
from p5_jax.data.dataset import Dataset
from p5_jax.feeds.feed import Feed
from p5_jax.model.dropout import Dropout
from p5_jax.model.loss import summed_loss
from p5_jax.model.weights import AbstractModel, Weights
from p5_jax.training import setup

process.set_up()
data, source, out = sys.argv[1:]
recipe = p5_jax.recipe("paper", pretrained=source, attention_dropout=False, word_embeddings="zeros")
builder = setup.new_builder(Dataset(data), recipe)
(spec, given), batch = setup.starting_model(recipe, builder), Feed(builder, 0).batch(4, 0)
start = jax.jit(lambda given: AbstractModel(spec).initial(0) | given)(given)


def measure(**changes: object) -> dict[str, object]:
    abstract_model = AbstractModel(dataclasses.replace(spec, **changes))

    def logits(weights: Weights) -> jax.Array:
        model = abstract_model.model(weights)
        return model.t5.logits(model(batch, None, Dropout())) * (batch["targets"] > 0)[..., None]

    gradients = jax.jit(jax.grad(lambda weights: summed_loss(abstract_model.model(weights), batch, 0)))(start)
    biases = [gradients[f"t5.{side}_bias.table"] for side in ("encoder", "decoder")]
    return {"Logits": jax.jit(logits)(start), "Gradients": gradients, "Position biases' gradients": biases}


def errors(found: dict[str, object]) -> dict[str, float]:
    return {
        k: float(optax.tree.norm(optax.tree.sub(found[k], x)) / optax.tree.norm(x)) for k, x in exact.items()
    }


with jax.default_matmul_precision("highest"):
    exact = measure(dtype="float32")
report = {"Plain": errors(measure(dtype="bfloat16"))}
report["Fused"] = errors(measure(dtype="bfloat16", fused_attention=True))
Path(out, "precision.json").write_text(json.dumps(report))
