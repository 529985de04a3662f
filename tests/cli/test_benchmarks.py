"""The GPU script's steps, on a CPU, and without what a bare GPU host lacks."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def gpu(shop, tmp_path):
    for name in ("tensorflow", "duckdb"):
        (tmp_path / f"{name}.py").write_text("raise ModuleNotFoundError")
    paths = os.pathsep.join(map(str, (tmp_path, ROOT)))

    def run(step, *flags):
        command = [sys.executable, "-m", "benchmarks.gpu", step, "out", *flags]
        command += ["--sequences", shop.path, "--reviews", shop.path]
        subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths})
        return tmp_path / "out"

    return run


@pytest.fixture(scope="module")
def tiny_t5(tmp_path_factory):
    torch = pytest.importorskip("torch")
    import transformers

    torch.manual_seed(0)
    config = transformers.T5Config(d_model=16, d_kv=8, d_ff=16, num_heads=1, num_layers=1)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder := tmp_path_factory.mktemp("t5"))
    return folder


def test_a_run_trains_and_then_reports(gpu):
    settings = {"steps": 1, "width": 16, "heads": 1, "encoder_layers": 1, "prompts": ["1-1"]}
    for _ in ("train", "evaluate"):
        out = gpu("run", "--settings", json.dumps(settings | {"item_ids": "digits"}))
    (folder,) = out.glob("compact-*")
    assert json.loads((folder / "metrics.json").read_text())["headline"]["rating"]["metric"] == "RMSE"
    assert not list(folder.rglob("checkpoint*"))


def test_precision_reports_small_errors(gpu, tiny_t5):
    report = json.loads((gpu("precision", "--model", tiny_t5) / "precision.json").read_text())
    assert all(0 < error < 0.2 for way in ("plain", "fused") for error in report[way].values())


def test_speed_reports_ratios_and_a_profile(gpu, tiny_t5):
    out = gpu("speed", "--model", tiny_t5, "--scale", "0.5")
    (report,) = out.glob("*.txt")
    assert len(re.findall(r"\dx transformers", report.read_text())) >= 2
    assert list(out.rglob("*.xplane.pb"))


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
