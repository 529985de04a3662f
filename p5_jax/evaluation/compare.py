"""Compares evaluations: means over seeds, and differences paired record by record."""

import csv
import dataclasses
import io
import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from p5_jax.answers.metrics import Figure, Outcomes, bootstrap
from p5_jax.errors import P5Error
from p5_jax.evaluation import report
from p5_jax.evaluation.tables import Json, aligned, number, with_margin
from p5_jax.runs.upgrade import upgraded_run

_log = logging.getLogger(__name__)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}"} | {c: "\\" + c for c in "&%$#_{}"}


@dataclasses.dataclass(frozen=True)
class Comparison:
    """One metric of one system: the runs that differ only in their seed."""

    table: str
    prompt: str
    metric: str
    is_main: bool
    system: str
    seeds: int
    mean: Figure
    seed_deviation: float | None
    difference: Figure | None  # from the first system


def compare(folders: Sequence[Path]) -> list[Comparison]:
    """Each folder is a run or an evaluation's folder. Only what all of them evaluated is compared."""
    paths = [path if (path / report.METRICS_FILE).exists() else path / "eval" for path in folders]
    results, columns = zip(*map(report.read, paths), strict=True)
    groups: dict[str, list[int]] = {}
    for index, own in enumerate(results):
        if any(own[name] != results[0][name] for name in ("data_fingerprint", "split")):
            raise P5Error(f"{folders[index]} and {folders[0]} were evaluated on different data or splits.")
        checkpoints = folders[index] / "checkpoints"
        if checkpoints.exists() and not (checkpoints / f"checkpoint_{own['step']}").exists():
            _log.warning(f"{folders[index]} has trained on since its evaluation at step {own['step']:,}.")
        group = groups.setdefault(_settings_but_seed(own), [])
        if _seed(own) in (_seed(results[other]) for other in group):
            group = groups[f"again {index}"] = []  # the same seed is another checkpoint, not another sample
        group.append(index)
    notes = [" (leaking)" if own["audit"]["leaking"] else "" for own in results]
    labels = [f"{folder}{note}" for folder, note in zip(folders, notes, strict=True)]
    names = [" + ".join(labels[index] for index in group) for group in groups.values()]
    main = {table["name"]: table["main_metric"] for table in results[0]["tables"]}
    comparisons = []
    for key in (key for key in columns[0] if all(key in own for own in columns)):
        rows = [own[key].pop("rows") for own in columns]
        if not all(np.array_equal(own, rows[0]) for own in rows):
            raise P5Error(f"The runs have different records in {key[0]!r}. Use the same EVAL_USERS.")
        outcomes = [Outcomes(own[key].pop("users"), own[key]) for own in columns]
        systems = [[outcomes[index] for index in group] for group in groups.values()]
        for name, runs in zip(names, systems, strict=True):
            means, differences = _figures(runs, []), {} if runs is systems[0] else _figures(runs, systems[0])
            singles = [run.measure() for run in runs]
            for metric, mean in means.items():
                spread = float(np.std([x[metric] for x in singles], ddof=1)) if len(runs) > 1 else None
                is_main, difference = metric == main[key[0]], differences.get(metric)
                row = Comparison(key[0], key[1], metric, is_main, name, len(runs), mean, spread, difference)
                comparisons.append(row)
    if not comparisons:
        raise P5Error("These evaluations have no prompt in common.")
    return comparisons


def _figures(runs: Sequence[Outcomes], less: Sequence[Outcomes]) -> dict[str, Figure]:
    """The mean over `runs` less the mean over `less`, with all of them on the same resampled users."""

    def measure(weights: np.ndarray) -> dict[str, float]:
        terms = [(1 / len(runs), run.measure(weights)) for run in runs]
        terms += [(-1 / len(less), run.measure(weights)) for run in less]
        return {metric: sum(share * values[metric] for share, values in terms) for metric in terms[0][1]}

    return bootstrap(measure, runs[0].users)


def _seed(results: Json) -> int:
    return results["settings"]["recipe"]["training"]["seed"]


def _settings_but_seed(results: Json) -> str:
    recipe = upgraded_run(results["settings"])["recipe"]
    del recipe["training"]["seed"]
    # Through JSON as floats, so that 4 epochs are the same setting as 4.0.
    as_floats = json.loads(json.dumps(recipe), parse_int=float)
    return json.dumps([as_floats, results["settings"]["data_fingerprint"]], sort_keys=True)


def _cells(comparisons: Sequence[Comparison]) -> list[list[str]]:
    """The main metrics, for reading."""
    lines = [["Task", "Prompt", "Metric", "Runs", "Mean (95%)", "SD over seeds", "Difference (95%)"]]
    for c in (comparison for comparison in comparisons if comparison.is_main):
        deviation = "" if c.seed_deviation is None else number(c.seed_deviation, c.metric)
        difference = with_margin(c.difference, c.metric) if c.difference else ""
        if c.difference and c.difference["value"] >= 0:
            difference = f"+{difference}"
        mean = with_margin(c.mean, c.metric)
        lines.append([c.table, c.prompt, c.metric, c.system, mean, deviation, difference])
    return lines


def as_text(comparisons: Sequence[Comparison]) -> str:
    return aligned(_cells(comparisons))


def as_latex(comparisons: Sequence[Comparison]) -> str:
    escaped = ([cell.translate(str.maketrans(_LATEX)) for cell in line] for line in _cells(comparisons))
    header, *rows = (" & ".join(line) + r" \\" for line in escaped)
    table = [r"\hline", header, r"\hline", *rows, r"\hline"]
    return "\n".join([r"\begin{tabular}{llllrrr}", *table, r"\end{tabular}"])


def as_csv(comparisons: Sequence[Comparison]) -> str:
    """Every metric. A name that a spreadsheet would take for a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    header = ["table", "prompt", "metric", "runs", "seeds", "mean", "low", "high", "seed_sd"]
    writer.writerow([*header, "difference", "difference_low", "difference_high"])
    for c in comparisons:
        names = [re.sub(r"^(?=[=+\-@\t\r])", "'", name) for name in (c.table, c.prompt, c.metric, c.system)]
        difference = c.difference.values() if c.difference else [None] * 3
        writer.writerow([*names, c.seeds, *c.mean.values(), c.seed_deviation, *difference])
    return text.getvalue().removesuffix("\n")
