"""An evaluation's files: metrics.json, report.html, and the outcomes that `p5 compare` pairs up."""

import itertools
import json
import logging
from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np

from p5_jax.answers.metrics import Columns
from p5_jax.errors import P5Error, parsing
from p5_jax.evaluation import audit, tables
from p5_jax.evaluation.tables import Json, ResultTable
from p5_jax.paths import copy, new_folder, replacing

_log = logging.getLogger(__name__)
_AGAIN = "Run `p5 eval` again."
METRICS_FILE, REPORT_FILE, _OUTCOMES_FILE = "metrics.json", "report.html", "outcomes.npz"
_CURVES = {
    "Training loss": ("loss",),
    "Validation loss": ("valid/loss/",),
    "Validation NDCG@10, by seen items": ("valid/ndcg/hidden", "valid/ndcg/kept"),
}


def write(folder: Path, results: Json, graded: Sequence[ResultTable], log: Sequence[Json]) -> None:
    _keep_if_wider(folder, results)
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
    outcomes = folder / _OUTCOMES_FILE
    with parsing(outcomes, _AGAIN), outcomes.open("rb") as file, np.load(file) as arrays:
        for key in arrays:
            table, prompt, name = json.loads(key)
            columns.setdefault((table, prompt), {})[name] = arrays[key]
    return _results(folder), columns


def _results(folder: Path) -> Json:
    with parsing(folder / METRICS_FILE, _AGAIN):
        return json.loads((folder / METRICS_FILE).read_text("utf-8"))


def _keep_if_wider(folder: Path, results: Json) -> None:
    """Copies the evaluation that is there to a subfolder, if it measured anything that this one does not."""
    try:
        earlier, now = _coverage(_results(folder)), _coverage(results)
    except (FileNotFoundError, P5Error, KeyError, TypeError):  # there is none, or none that can be read
        return
    if all(now.get(measured, 0) >= records for measured, records in earlier.items()):
        return
    kept = next(path for n in itertools.count(1) if not (path := folder / f"earlier-{n}").exists())
    with new_folder(kept) as partial:
        for name in (METRICS_FILE, REPORT_FILE, _OUTCOMES_FILE):
            if (folder / name).exists():
                copy(folder / name, partial / name)
    _log.warning(f"The last evaluation had prompts or records that this one lacks, so it is kept in {kept}.")


def _coverage(results: Json) -> dict[tuple[str, ...], int]:
    """The number of records, by data, split, table and prompt."""
    data = results["data_fingerprint"], results["split"]
    return {
        (*data, table["name"], row["system"].partition(" + ")[0]): table["records"]
        for table in results["tables"]
        for row in table["rows"]
        if row["kind"] != "baseline"
    }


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
