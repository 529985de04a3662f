"""The GPU script's steps, on a CPU, and without what a bare GPU host lacks."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def tiny_t5(tmp_path_factory):
    torch = pytest.importorskip("torch")
    import transformers

    torch.manual_seed(0)
    config = transformers.T5Config(d_model=16, d_kv=8, d_ff=16, num_heads=1, num_layers=1)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder := tmp_path_factory.mktemp("t5"))
    return folder


@pytest.mark.slow
def test_the_gpu_list_runs_from_a_kit_and_prints_its_tables(shop, tiny_t5, tmp_path):
    kit = runpy.run_path(str(ROOT / "benchmarks" / "gpu" / "kit.py"))
    weights = load_file(tiny_t5 / "model.safetensors")
    for name in kit["DATA_SETS"]:
        shutil.copytree(shop.path, tmp_path / "kit" / "data" / name)
    for recipe in kit["MODELS"]:
        (folder := tmp_path / "kit" / "models" / recipe).mkdir(parents=True)
        shutil.copy(tiny_t5 / "config.json", folder)
        kit["shrink"](weights, folder)
    for name, value in kit["restored"](folder).items():
        assert np.linalg.norm(value - weights[name]) <= 0.02 * np.linalg.norm(weights[name])

    for name in ("tensorflow", "duckdb"):
        (tmp_path / f"{name}.py").write_text("raise ModuleNotFoundError")
    settings = {"steps": 1, "width": 16, "heads": 1, "encoder_layers": 1, "prompts": ["2-3"], "prior": False}
    command = [
        sys.executable,
        "-m",
        "benchmarks.gpu",
        "kit",
        "out",
        "--cpu",
        "--settings",
        json.dumps(settings),
    ]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path, ROOT)))}
    subprocess.run(
        [*command, "--jobs", "compact-beauty", "precision", "train"],
        check=True,
        cwd=tmp_path,
        env=environment,
    )
    out = tmp_path / "out"
    tables, errors = (out / "tables.md").read_text(), json.loads((out / "precision.json").read_text())
    assert re.search(r"compact-beauty \| 1 \|.* 2-3 \| NDCG@10", tables)
    assert len(re.findall(r"\| transformers.*\dx \|", tables)) >= 2
    assert all(0 < error < 0.2 for way in ("Plain", "Fused") for error in errors[way].values())
    assert list(out.rglob("*.xplane.pb")) and not list(out.rglob("checkpoint*"))


def test_the_patched_peer_has_pytorchs_gradients():
    torch = pytest.importorskip("torch")
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this PyTorch has no oneDNN")
    onednn = runpy.run_path(str(ROOT / "benchmarks" / "speed" / "onednn.py"))
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(5, 7, bias=False), torch.randn(2, 3, 5, requires_grad=True)
    with onednn["patched"]():
        patched = layer(x)
    assert "_Linear" in patched.grad_fn.name()
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), (x, layer.weight)) for y in (patched, layer(x)))
    )
