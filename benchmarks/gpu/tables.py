"""What the jobs wrote, as Markdown."""

import json
import re
from collections.abc import Sequence
from pathlib import Path


def of(out: Path, speeds: Sequence[str]) -> str:
    return "\n\n".join(
        _table(rows) for rows in (_runs(out), _precision(out), _speeds(out, speeds)) if rows[1:]
    )


def _runs(out: Path) -> list[list[str]]:
    rows = [["Run", "Steps", "Task", "Prompt", "Metric", "Result", "Best baseline"]]
    for file in sorted(out.glob("*/metrics.json")):
        steps = json.loads((file.parent / "train.jsonl").read_text().splitlines()[-1])["step"]
        for table in json.loads(file.read_text())["tables"]:
            metric = table["main_metric"]
            values = {row["system"]: row["metrics"][metric]["value"] for row in table["rows"]}
            rules = [row["system"] for row in table["rows"] if row["kind"] == "baseline"]
            best = (min if metric == "RMSE" else max)(rules, key=values.__getitem__)
            for system in (name for name in values if name not in rules):
                figures = [f"{values[system]:.4g}", f"{values[best]:.4g}, {best}"]
                rows.append([file.parent.name, f"{steps:,}", table["name"], system, metric, *figures])
    return rows


def _precision(out: Path) -> list[list[str]]:
    if not (file := out / "precision.json").exists():
        return []
    report = json.loads(file.read_text())
    rows = [[way, *(f"{error:.1%}" for error in errors.values())] for way, errors in report.items()]
    return [["Attention", *report["Plain"]], *rows]


def _speeds(out: Path, speeds: Sequence[str]) -> list[list[str]]:
    rows = [["Work", "Our rate", "Peer", "Its rate", "Speed-up"]]
    for log in (log for work in speeds if (log := out / f"{work}.log").exists()):
        ours = ["", ""]
        for line in log.read_text().splitlines():
            if found := re.fullmatch(r"(\w.*): ([\d,.]+/s.*)", line):
                ours = list(found.groups())
            elif found := re.fullmatch(r" +([\d.]+x) (.*), ([\d,.]+/s)", line):
                rows.append([*ours, found[2], found[3], found[1]])
                ours = ["", ""]
    return rows


def _table(rows: Sequence[Sequence[str]]) -> str:
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body])
