"""Outcomes gathered into the tables of metrics.json, and those tables as plain text."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from p5_jax.answers.metrics import LOWER_IS_BETTER, Figure, Outcomes
from p5_jax.data.dataset import Dataset
from p5_jax.evaluation.eval_sets import EvalSet, Systems

Json = dict[str, Any]
_STOCK = 0.1  # with no more distinct answers than this share, a system gives stock answers
_BIN_EDGES = (0, 1, 3, 5, 10, 20, 50, 100, 300)


@dataclasses.dataclass(frozen=True)
class ResultTable:
    """Every system's outcomes on one evaluation set, under one protocol."""

    eval_set: EvalSet
    protocol: str
    model: Mapping[str, Outcomes]  # by prompt ID
    baselines: Mapping[str, Outcomes]

    @property
    def name(self) -> str:
        return ", ".join(filter(None, (self.eval_set.name, self.protocol)))

    def to_json(self, kind: Callable[[str], str]) -> Json:
        """`kind` labels each of the model's rows."""
        eval_set = self.eval_set
        systems = [(name, kind(name), x) for name, x in self.model.items()]
        systems += [(name, "baseline", x) for name, x in self.baselines.items()]
        rows: list[Json] = [{"system": name, "kind": k, "metrics": x.figures()} for name, k, x in systems]
        if "distinct" in rows[0]["metrics"]:
            shares = [row["metrics"]["distinct"]["value"] for row in rows]
            # Among many records, or few possible answers, every system's share is small.
            few = max(min(_STOCK, max(shares) / 4), 1 / len(eval_set.records))
            for row, share in zip(rows, shares, strict=True):
                if share <= few:
                    row["stock"] = True
        return {
            "name": self.name,
            "family": eval_set.kind.template.family,
            "variant": self.protocol,
            "main_metric": eval_set.kind.metric,
            "records": len(eval_set.records),
            "records_before_sampling": eval_set.population,
            "candidates": int(eval_set.records.candidates.lengths.max()) or None,
            "rows": rows,
        }

    def breakdowns(self, data: Dataset) -> list[Json]:
        """The main metric by history length, and by how often the target occurs in training."""
        records, metric = self.eval_set.records, self.eval_set.kind.metric
        popularity = np.where(records.item >= 0, data.popularity[records.item], 0)
        breakdowns = []
        for title, sizes in (
            ("history length", records.history.lengths),
            ("target's training count", popularity),
        ):
            bins = np.digitize(sizes, _BIN_EDGES)
            groups = []
            for inside in (bins == number for number in np.unique(bins)):
                low, high = sizes[inside].min(), sizes[inside].max()
                systems = {**self.model, **self.baselines}
                values = {name: x.measure(inside.astype(float))[metric] for name, x in systems.items()}
                label = f"{low}" if low == high else f"{low} to {high}"
                groups.append({"range": label, "records": int(inside.sum()), "values": values})
            breakdowns.append({"by": title, "table": self.name, "metric": metric, "groups": groups})
        return breakdowns


def tables_of(eval_set: EvalSet, model: Systems, baselines: Systems) -> list[ResultTable]:
    def under(protocol: int, systems: Systems) -> dict[str, Outcomes]:
        return {name: outcomes[protocol] for name, outcomes in systems.items()}

    protocols = enumerate(eval_set.kind.protocols)
    return [ResultTable(eval_set, name, under(at, model), under(at, baselines)) for at, name in protocols]


def best_baseline(table: Json) -> Json | None:
    metric = table["main_metric"]
    sign = -1 if metric in LOWER_IS_BETTER else 1
    baselines = (row for row in table["rows"] if row["kind"] == "baseline")
    return max(baselines, key=lambda row: sign * row["metrics"][metric]["value"], default=None)


def number(value: float, metric: str) -> str:
    return f"{value:.2f}" if metric.startswith(("BLEU", "ROUGE")) else f"{value:.4f}"


def with_margin(figure: Figure, metric: str) -> str:
    return f"{number(figure['value'], metric)} ±{number(figure['high'] - figure['value'], metric)}"


def summary(tables: Iterable[Json]) -> str:
    """Each prompt's main metric, beside the simplest baseline and the best."""
    lines = [["Task", "Prompt", "Metric", "Result (95%)", "Baselines"]]
    for table in tables:
        metric = table["main_metric"]
        simplest = next((row for row in table["rows"] if row["kind"] == "baseline"), None)
        beside = {x["system"]: x["metrics"][metric]["value"] for x in (simplest, best_baseline(table)) if x}
        name = table["name"]
        rivals = ", ".join(f"{system} {number(x, metric)}" for system, x in beside.items())
        for row in table["rows"]:
            if row["kind"] != "baseline":
                prompt = f"{row['system']}*" if row["kind"] == "unseen prompt" else row["system"]
                lines.append([name, prompt, metric, _result(row, metric), rivals])
                name = rivals = ""
    footnote = "\n* never trained on" if any(line[1].endswith("*") for line in lines) else ""
    return aligned(lines) + footnote


def _result(row: Json, metric: str) -> str:
    """The main metric, and what it would hide."""
    metrics, text = row["metrics"], with_margin(row["metrics"][metric], metric)
    if row.get("stock"):
        return f"{text}, stock answers"
    for name in ("distinct", "matching"):
        if name in metrics:
            text += f", {metrics[name]['value']:.0%} {name}"
    return text


def in_full(table: Json) -> str:
    lines = [["", *table["rows"][0]["metrics"]]]
    for row in table["rows"]:
        lines.append([row["system"], *(with_margin(x, name) for name, x in row["metrics"].items())])
    return f"{table['name']}, {table['records']:,} records\n{aligned(lines)}"


def aligned(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
