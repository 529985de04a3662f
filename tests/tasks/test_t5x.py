"""Stock T5X trains on the mixture, and we read what it saves. docs/weights.md says how to install it."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from p5_jax.api.convert import to_run
from p5_jax.api.evaluate import evaluate
from p5_jax.errors import P5Error
from p5_jax.model.dropout import Dropout
from p5_jax.runs.loaded import LoadedRun
from p5_jax.tasks import register, t5x

needs_t5x = pytest.mark.skipif(not importlib.util.find_spec("t5x"), reason="T5X is not installed")


def test_t5x_is_given_the_mixtures_vocabulary(make_builder):
    register(builder := make_builder(item_ids="digits"))
    assert t5x.vocabulary().ours is builder.vocabulary
    assert (builder.vocabulary.tokenizer.size, t5x.vocab_size()) == (800, 896)
    register(make_builder(item_ids="tokens"))
    with pytest.raises(P5Error, match="ITEM_IDS=digits"):
        t5x.vocabulary()


@needs_t5x
@pytest.mark.parametrize(
    ("orbax", "network_settings"),
    [
        (True, {"mlp_activations": ("relu",), "logits_via_embedding": True}),
        (False, {"mlp_activations": ("gelu", "linear"), "logits_via_embedding": False}),
    ],
)
def test_t5x_trains_and_we_evaluate(orbax, network_settings, shop, tmp_path):
    from t5x import checkpoints
    from t5x.examples.t5 import network

    sizes = {"emb_dim": 16, "num_heads": 3, "head_dim": 4, "mlp_dim": 24, "num_encoder_layers": 2}
    sizes |= {"num_decoder_layers": 1, **network_settings}
    bindings = {f"network.T5Config.{name}": value for name, value in sizes.items()}
    bindings |= {"MODEL_DIR": str(tmp_path / "t5x"), "TRAIN_STEPS": 2, "BATCH_SIZE": 2}
    bindings |= {"train.use_orbax": orbax, "train.train_eval_dataset_cfg": None}
    flags = [f"--gin_search_paths={Path(__file__).parents[2] / 'gin'}", "--gin_file=t5x/tiny.gin"]
    done = subprocess.run(
        [sys.executable, "-m", "t5x.train", *flags, *(f"--gin.{k}={v!r}" for k, v in bindings.items())],
        env=os.environ | {"P5_DATA_DIR": str(shop.path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    folder = tmp_path / "t5x" / "checkpoint_2"
    assert (folder / "state").is_dir() == orbax
    trained = LoadedRun(to_run(tmp_path / "t5x", shop.path, tmp_path / "run").path)

    examples = trained.builder.fill("direct", np.arange(4), 0, 0).examples
    batch = {name: feature.padded() for name, feature in examples.items()}
    inputs, targets = batch["inputs"], batch["targets"]
    batch |= {"inputs_segments": np.sign(inputs), "targets_segments": np.sign(targets)}
    logits = jax.jit(lambda model: model.t5.logits(model(batch, None, Dropout())))(trained.model)
    if orbax:
        import orbax.checkpoint as ocp

        metadata = ocp.PyTreeCheckpointer().metadata(folder / "state").item_metadata.tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(np.ndarray), metadata)
        stored = ocp.PyTreeCheckpointer().restore(folder / "state", restore_args=as_numpy)
    else:
        stored = checkpoints.load_t5x_checkpoint(str(folder))
    reference = network.Transformer(network.T5Config(vocab_size=32128, **sizes))
    shifted = np.pad(targets[:, :-1], ((0, 0), (1, 0)))
    expected = jax.jit(
        lambda p: reference.apply({"params": p}, inputs, shifted, targets, enable_dropout=False)
    )(stored["target"])
    assert inputs.shape[1] > 91  # the distance at which the last position bucket begins
    np.testing.assert_allclose(logits[targets > 0], expected[targets > 0][:, :32100], atol=1e-4)

    evaluate(trained, prompts=["2-3"], users=4)
    results = json.loads((tmp_path / "run" / "eval" / "metrics.json").read_text())
    assert results["headline"]["sequential"]["metric"] == "NDCG@10"
