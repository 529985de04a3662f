"""An evaluation's files: metrics.json, report.html, and the outcomes that `p5 compare` pairs up."""

import json
from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np

from p5_jax.answers.metrics import Columns
from p5_jax.errors import P5Error
from p5_jax.evaluation import audit, tables
from p5_jax.evaluation.tables import Json, ResultTable
from p5_jax.paths import replacing

METRICS_FILE, REPORT_FILE, _OUTCOMES_FILE = "metrics.json", "report.html", "outcomes.npz"
_CURVES = {
    "Training loss": ("loss",),
    "Validation loss": ("valid/loss/",),
    "Validation NDCG@10, by seen items": ("valid/ndcg/hidden", "valid/ndcg/kept"),
}


def write(folder: Path, results: Json, graded: Sequence[ResultTable], log: Sequence[Json]) -> None:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    page = environment.from_string(Path(__file__).with_name(REPORT_FILE).read_text("utf-8"))
    charts = [chart for title, prefixes in _CURVES.items() if (chart := _chart(title, prefixes, log))]
    settings = json.dumps(results["settings"], indent=2, ensure_ascii=False)
    findings = audit.describe(results["audit"])
    html = page.render(r=results, charts=charts, audit=findings, settings=settings, number=tables.number)
    with replacing(folder / REPORT_FILE) as file:
        file.write(html.encode())
    arrays: Columns = {}
    for table in graded:
        for prompt, outcomes in table.model.items():
            columns = {"rows": table.eval_set.records.row, "users": outcomes.users, **outcomes.columns}
            arrays |= {json.dumps([table.name, prompt, name]): column for name, column in columns.items()}
    with replacing(folder / _OUTCOMES_FILE) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)
    with replacing(folder / METRICS_FILE) as file:
        file.write(json.dumps(results, indent=1, ensure_ascii=False).encode())


def read(folder: Path) -> tuple[Json, dict[tuple[str, str], Columns]]:
    """The results, and by table and prompt the columns of the model's outcomes, with "rows" and "users"."""
    if not (folder / METRICS_FILE).is_file():
        raise P5Error(f"{folder} holds no evaluation. Run `p5 eval` first.")
    columns: dict[tuple[str, str], Columns] = {}
    with (folder / _OUTCOMES_FILE).open("rb") as file, np.load(file) as arrays:
        for key in arrays:
            table, prompt, name = json.loads(key)
            columns.setdefault((table, prompt), {})[name] = arrays[key]
    results = json.loads((folder / METRICS_FILE).read_text("utf-8"))
    return results, columns


def _chart(title: str, prefixes: tuple[str, ...], log: Sequence[Json]) -> Json | None:
    """Lines as points in a unit square, with the ends of both axes."""
    series: dict[str, list[tuple[int, float]]] = {}
    for line in log:
        for name, value in line.items():
            if name.startswith(prefixes):
                series.setdefault(name.rpartition("/")[2], []).append((line["step"], value))
    if not series:
        return None
    values = [value for points in series.values() for _, value in points]
    low, high, steps = min(values), max(values), log[-1]["step"]
    lines = {}
    for name, points in series.items():
        thinned = points[:: -(-len(points) // 400)]
        lines[name] = [(step / steps, (value - low) / (high - low or 1)) for step, value in thinned]
    return {"title": title, "low": low, "high": high, "steps": steps, "lines": lines}
