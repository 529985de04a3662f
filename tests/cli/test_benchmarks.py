import json
import os
import subprocess
import sys
from pathlib import Path


def test_the_gpu_script_trains_and_reports_without_tensorflow_duckdb_or_gin(shop, tmp_path):
    for name in ("tensorflow", "duckdb", "gin"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    settings = {
        "steps": 1,
        "width": 16,
        "heads": 1,
        "encoder_layers": 1,
        "prompts": ["1-1"],
        "item_ids": "digits",
    }
    command = [
        sys.executable,
        Path(__file__).parents[2] / "benchmarks/gpu.py",
        "run",
        "out",
        "--sequences",
        shop.path,
    ]
    for _ in ("train", "evaluate"):
        subprocess.run(
            [*command, "--settings", json.dumps(settings)],
            check=True,
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(tmp_path)},
        )
    (folder,) = (tmp_path / "out").glob("compact-*")
    assert json.loads((folder / "metrics.json").read_text())["headline"]["rating"]["metric"] == "RMSE"
    assert not list(folder.rglob("checkpoint*"))
