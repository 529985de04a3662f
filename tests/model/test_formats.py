"""P5's and T5X's files, made up here, against transformers."""

import dataclasses
import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile

import jax
import numpy as np
import pytest
import tensorstore
from flax import serialization, traverse_util
from orbax.checkpoint import v1 as ocp

from p5_jax.api.train import train
from p5_jax.cli.main import main
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.errors import P5Error
from p5_jax.model.config import T5Config
from p5_jax.model.dropout import Dropout
from p5_jax.model.formats import torch_file
from p5_jax.model.formats.names import WORD_TABLE, t5x_layer_names
from p5_jax.model.pretrained import T5_SMALL, Pretrained
from p5_jax.prompts.examples import encoder_features, with_end
from p5_jax.runs.config import Recipe
from p5_jax.runs.loaded import LoadedRun
from p5_jax.training import setup

torch = pytest.importorskip("torch")
import transformers  # noqa: E402

PROMPTS = ["What does user_2 buy after 11 , 305 , 7 ?", "Will user_1 like item_305 ?"]


def reference_t5(**changes):
    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_kv": 4, "num_heads": 3, "d_ff": 24, "num_layers": 2, "num_decoder_layers": 1}
    config = transformers.T5Config(**sizes, **changes, decoder_start_token_id=0)
    model = transformers.T5ForConditionalGeneration(config).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)  # so that no two norms are alike
    return model


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A file laid out as P5's are, and the model and word table in it."""
    model, words = reference_t5(vocab_size=32100), torch.randn(512, 16)
    state = model.state_dict(prefix="module.")
    state[f"module.{WORD_TABLE}"] = words
    torch.save(state, path := tmp_path_factory.mktemp("released") / "beauty-small.pth")
    return path, model, words


@pytest.fixture(scope="module")
def p5_data(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("p5"), [11, 305, 7, 42, 9, 1200]
    histories = [[user + 1, *np.roll(numbers, user)[:5]] for user in range(4)]
    (folder / "sequential_data.txt").write_text("".join(" ".join(map(str, h)) + "\n" for h in histories))
    maps = {"id2user": {n: f"U{n}" for n in range(1, 5)}, "id2item": {n: f"B{n}" for n in numbers}}
    (folder / "datamaps.json").write_text(json.dumps(maps))
    return prepare(folder, folder.parent / "p5-prepared").path


def test_a_released_file_becomes_a_run_with_p5s_logits(released, p5_data, tmp_path, capsys):
    path, reference, words = released
    (tmp_path / "own.tsv").write_text(
        "id\tfamily\tinput\ttarget\n2-3\tsequential\tWhat does {user} buy after {history} ?\t{item_number}\n"
    )
    flags = [f"--gin.DATA_DIR={p5_data}", f"--gin.PromptConfig.templates={tmp_path / 'own.tsv'}"]
    run = tmp_path / "run"
    assert main(["convert", str(path), "--to=run", "--gin_file=runs/paper.gin", *flags, f"--out={run}"]) == 0
    assert "ITEM_IDS is given" in capsys.readouterr().err
    trained = LoadedRun(run)
    vocabulary = trained.builder.vocabulary
    assert [f"B{n}" for n in vocabulary.item_ids.numbers] == trained.builder.data.items["item_id"].to_pylist()

    features = encoder_features(vocabulary, with_end([vocabulary.tokenizer.encode(PROMPTS)]))
    batch = {name: feature.padded() for name, feature in features.items()}
    inputs, targets = batch["inputs"], np.array([[220, 3076, 1], [114, 7, 1]])
    batch |= {"targets": targets, "inputs_segments": np.sign(inputs), "targets_segments": np.sign(targets)}
    logits = jax.jit(lambda model: model.t5.logits(model(batch, None, Dropout())))(trained.model())

    # P5 counts the pieces that start a word, and gives the end mark and padding 0.
    starts = np.char.startswith(np.array(vocabulary.tokenizer.spellings)[inputs], "▁")
    embedded = reference.shared(torch.tensor(inputs)) + words[starts.cumsum(1) * (inputs > 1)]
    expected = reference(
        inputs_embeds=embedded, attention_mask=torch.tensor(inputs > 0), labels=torch.tensor(targets)
    )
    np.testing.assert_allclose(logits, expected.logits.detach(), atol=1e-4)

    assert main(["infer", f"--gin.MODEL_DIR={run}", f"--gin.INFER_OUTPUT_DIR={tmp_path / 'out'}"]) == 0
    (shard,) = (tmp_path / "out").glob("*-of-00001")
    top = {line["user_id"]: line["items"] for line in map(json.loads, shard.read_text().splitlines())}
    assert top == {"U1": ["B1200"], "U2": ["B9"], "U3": ["B42"], "U4": ["B7"]}  # all that each has not seen
    with pytest.raises(P5Error, match="holds another run"):
        train(p5_data, run, Recipe())


def test_training_starts_from_a_released_file(released, shop, make_recipe):
    path, reference, words = released
    recipe = make_recipe(pretrained=str(path))
    config, weights = setup.starting_model(recipe, setup.new_builder(shop, recipe))
    assert (config.width, config.heads, config.head_size, config.encoder_layers) == (16, 3, 4, 2)
    assert (config.word_embeddings, config.num_items, config.tied_head) == ("normal", shop.num_items, True)
    np.testing.assert_array_equal(weights["word_embedding"], words)
    np.testing.assert_array_equal(weights["t5.embedding"], reference.shared.weight.detach())

    source = Pretrained(str(path))
    assert "word_embedding" not in source.weights(source.spec(T5Config(word_embeddings="off")))


def test_a_folder_may_hold_pytorchs_file(released, tmp_path):
    path, reference, words = released
    reference.config.save_pretrained(tmp_path)
    shutil.copyfile(path, tmp_path / "pytorch_model.bin")
    source = Pretrained(str(tmp_path))
    assert source.tokenizer().model == Pretrained(T5_SMALL).tokenizer().model
    np.testing.assert_array_equal(source.weights(source.spec(T5Config()))["word_embedding"], words)


def test_conversions_that_would_mislead_are_refused(released, t5x_tree, shop, tmp_path, capsys):
    write_older(tmp_path / "checkpoint_1", t5x_tree[0])
    for source, flags, cause in (
        (released[0], [], "P5's own numbers"),
        (tmp_path / "checkpoint_1", ["--gin_file=runs/compact.gin"], "ITEM_IDS=digits"),
        (tmp_path / "checkpoint_1", [], "700 tokens are not T5's"),
        (tmp_path / "absent.pth", [], "There is no file"),
    ):
        flags += [f"--gin.DATA_DIR={shop.path}", f"--out={tmp_path / 'run'}"]
        assert main(["convert", str(source), "--to=run", *flags]) == 2
        assert cause in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_views_and_narrow_types_are_read(tmp_path):
    whole = torch.randn(6, 5)
    state = {"t": whole.T, "part": whole[2:, 1::2], "half": whole.half(), "brain": whole.bfloat16()}
    state |= {"parameter": torch.nn.Parameter(whole), "scalar": whole[1, 1]}
    torch.save(state, tmp_path / "x.pth")
    found = torch_file.read(tmp_path / "x.pth")
    assert found.keys() == state.keys()
    for name, tensor in state.items():
        np.testing.assert_array_equal(found[name].astype(np.float32), tensor.detach().float())


def test_a_file_never_runs_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"shared.weight": MakesFolder()}, tmp_path / "zipped.pth")
    (tmp_path / "bare.pth").write_bytes(pickle.dumps(MakesFolder()))
    for name, cause in (("zipped.pth", r"refers to \w+\.mkdir"), ("bare.pth", "not in the zip format")):
        with pytest.raises(P5Error, match=cause):
            Pretrained(str(tmp_path / name)).spec(T5Config())
    assert not (tmp_path / "ran").exists()


def test_damaged_and_foreign_files_are_refused(released, tmp_path):
    state, path = released[1].state_dict(), tmp_path / "x.pth"
    norm = "encoder.final_layer_norm.weight"
    for stored, cause in (
        ({"model": state, "epoch": 3}, "not a bare state dict"),
        ({name: x for name, x in state.items() if name != norm}, f"lacks {norm}"),
        (state | {"adapter.weight": torch.ones(2)}, "also holds adapter.weight"),
        (state | {norm: torch.ones(3)}, r"has shape \(3,\), not \(16,\)"),
    ):
        torch.save(stored, path)
        with pytest.raises(P5Error, match=cause):
            source = Pretrained(str(path))
            source.weights(source.spec(T5Config()))

    with zipfile.ZipFile(released[0]) as whole, zipfile.ZipFile(path, "w") as short:
        for name in whole.namelist():
            short.writestr(name, whole.read(name)[: 8 if name.endswith("data/0") else None])
    with pytest.raises(P5Error, match="outside its storage"):
        torch_file.read(path)


@pytest.fixture(scope="module")
def t5x_tree(tmp_path_factory):
    """A T5 1.1's weights in T5X's layout, and in ours. tests/tasks/test_t5x.py checks the names with T5X."""
    reference = reference_t5(vocab_size=700, feed_forward_proj="gated-gelu")
    reference.lm_head.weight = torch.nn.Parameter(torch.randn(700, 16))
    torch.save(reference.state_dict(), path := tmp_path_factory.mktemp("gated") / "x.pth")
    source = Pretrained(str(path))
    weights = source.weights(config := source.spec(T5Config()))
    flat = {
        theirs: weights[f"t5.{ours}"].T if "relpos" in theirs else weights[f"t5.{ours}"]
        for ours, theirs in t5x_layer_names(config).items()
    }
    flat |= {
        "token_embedder.embedding": weights["t5.embedding"],
        "decoder.logits_dense.kernel": weights["t5.lm_head"].T,
    }
    assert flat["decoder.layers_0.mlp.wi_0.kernel"].shape == (16, 24)
    assert flat["encoder.relpos_bias.rel_embedding"].shape == (3, 32)
    return flat, config, weights


def write_older(folder, flat):
    """Matrices go to folders of their own. Their specs name a bucket, as in the published checkpoints."""
    leaves = dict(flat)
    for name, value in flat.items():
        if value.ndim == 2:
            metadata = {"compressor": {"id": "gzip"}, "chunks": [400, 400]}
            spec = {"driver": "zarr", "kvstore": f"file://{folder}/target.{name}", "metadata": metadata}
            store = tensorstore.open(spec, create=True, dtype=value.dtype, shape=value.shape).result()
            store.write(value).result()
            leaves[name] = spec | {"kvstore": {"driver": "no-such-driver", "bucket": "elsewhere"}}
    tree = {"target": traverse_util.unflatten_dict(leaves, sep="."), "state": {"step": 1}}
    (folder / "checkpoint").write_bytes(serialization.msgpack_serialize({"version": 3, "optimizer": tree}))


def write_orbax(folder, flat):
    tree = {"target": traverse_util.unflatten_dict(flat, sep="."), "state": {"step": np.ones(())}}
    ocp.save_checkpointables(folder, {"state": jax.device_put(tree, jax.devices()[-1])})


@pytest.mark.parametrize("write", [write_older, write_orbax])
def test_t5x_checkpoints_are_read(write, t5x_tree, tmp_path):
    flat, config, weights = t5x_tree
    write(tmp_path / "checkpoint_10", flat)
    (tmp_path / "checkpoint_9").mkdir()
    shutil.copyfile(Pretrained(T5_SMALL).file("spiece.model"), tmp_path / "spiece.model")
    for path in (tmp_path, tmp_path / "checkpoint_10"):
        source = Pretrained(str(path))
        assert source.spec(T5Config()) == config and config.gated and not config.tied_head
        jax.tree.map(np.testing.assert_array_equal, source.weights(config), weights)
    with pytest.raises(P5Error, match="the tokenizer it was trained with"):
        source.weights(dataclasses.replace(config, vocab_size=source.tokenizer().size))


def test_a_partly_copied_t5x_checkpoint_is_refused(t5x_tree, tmp_path):
    write_older(tmp_path, t5x_tree[0])
    table = tmp_path / "target.token_embedder.embedding"
    (table / "1.0").unlink()
    with pytest.raises(P5Error, match="Cannot read"):
        Pretrained(str(tmp_path)).spec(T5Config())
    shutil.rmtree(table)
    with pytest.raises(P5Error, match=r"has no 'target\.token_embedder"):
        Pretrained(str(tmp_path)).spec(T5Config())


def test_reading_loads_no_other_framework(released, t5x_tree, tmp_path):
    write_older(tmp_path / "older", t5x_tree[0])
    write_orbax(tmp_path / "orbax", t5x_tree[0])
    script = (
        "import sys, p5_jax.api.convert\n"
        "from p5_jax.model.pretrained import Pretrained, T5Config\n"
        "assert [Pretrained(path).spec(T5Config()).width for path in sys.argv[1:]] == [16] * 3\n"
        "print(sorted({'torch', 'transformers', 'tensorflow', 't5x'} & set(sys.modules)))"
    )
    sources = [released[0], tmp_path / "older", tmp_path / "orbax"]
    done = subprocess.run([sys.executable, "-c", script, *sources], capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stderr
