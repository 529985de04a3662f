"""Compares evaluations: means over seeds, and differences paired record by record."""

import copy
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
    found = [
        report.read(path if (path / report.METRICS_FILE).exists() else path / "eval") for path in folders
    ]
    first = found[0][0]
    groups: dict[str, list[int]] = {}
    for index, (results, _) in enumerate(found):
        if any(results[name] != first[name] for name in ("data_fingerprint", "split")):
            raise P5Error(f"{folders[index]} and {folders[0]} were evaluated on different data or splits.")
        checkpoints = folders[index] / "checkpoints"
        if checkpoints.exists() and not (checkpoints / f"checkpoint_{results['step']}").exists():
            _log.warning(f"{folders[index]} has trained on since its evaluation at step {results['step']:,}.")
        group = groups.setdefault(_settings_but_seed(results), [])
        if _seed(results) in (_seed(found[other][0]) for other in group):
            group = groups[f"again {index}"] = []  # the same seed is another checkpoint, not another sample
        group.append(index)
    names = [
        " + ".join(str(folders[i]) + " (leaking)" * found[i][0]["audit"]["leaking"] for i in g)
        for g in groups.values()
    ]
    main = {table["name"]: table["main_metric"] for table in first["tables"]}
    comparisons = []
    for key, reference in found[0][1].items():
        if not all(key in outcomes for _, outcomes in found):
            continue
        if not all(
            np.array_equal(outcomes[key].columns["rows"], reference.columns["rows"]) for _, outcomes in found
        ):
            raise P5Error(
                f"The runs were evaluated on different records in {key[0]!r}. Use the same EVAL_USERS."
            )
        systems = [[found[index][1][key] for index in group] for group in groups.values()]
        for name, runs in zip(names, systems, strict=True):
            means, differences = _figures(runs, []), {} if runs is systems[0] else _figures(runs, systems[0])
            singles = [run.measure() for run in runs]
            for metric, mean in means.items():
                deviation = (
                    float(np.std([single[metric] for single in singles], ddof=1)) if len(runs) > 1 else None
                )
                is_main, difference = metric == main[key[0]], differences.get(metric)
                comparisons.append(
                    Comparison(*key, metric, is_main, name, len(runs), mean, deviation, difference)
                )
    if not comparisons:
        raise P5Error("These evaluations have no prompt in common.")
    return comparisons


def _figures(runs: Sequence[Outcomes], less: Sequence[Outcomes]) -> dict[str, Figure]:
    """The mean over `runs` less the mean over `less`, with all of them on the same resampled users."""

    def measure(weights: np.ndarray) -> dict[str, float]:
        terms = [
            (sign / len(side), run.measure(weights)) for sign, side in ((1, runs), (-1, less)) for run in side
        ]
        return {metric: sum(share * values[metric] for share, values in terms) for metric in terms[0][1]}

    return bootstrap(measure, runs[0].users)


def _seed(results: Json) -> int:
    return results["settings"]["recipe"]["training"]["seed"]


def _settings_but_seed(results: Json) -> str:
    settings = copy.deepcopy({name: results["settings"][name] for name in ("recipe", "data_fingerprint")})
    del settings["recipe"]["training"]["seed"]
    return json.dumps(settings, sort_keys=True)


def _cells(comparisons: Sequence[Comparison]) -> list[list[str]]:
    """The main metrics, for reading."""
    lines = [["Task", "Prompt", "Metric", "Runs", "Mean (95%)", "SD over seeds", "Difference (95%)"]]
    for c in (comparison for comparison in comparisons if comparison.is_main):
        deviation = "" if c.seed_deviation is None else number(c.seed_deviation, c.metric)
        difference = (
            "+" * (c.difference["value"] >= 0) + with_margin(c.difference, c.metric) if c.difference else ""
        )
        lines.append(
            [c.table, c.prompt, c.metric, c.system, with_margin(c.mean, c.metric), deviation, difference]
        )
    return lines


def as_text(comparisons: Sequence[Comparison]) -> str:
    return aligned(_cells(comparisons))


def as_latex(comparisons: Sequence[Comparison]) -> str:
    header, *rows = (
        " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in line) + r" \\"
        for line in _cells(comparisons)
    )
    return "\n".join(
        [r"\begin{tabular}{llllrrr}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    )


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
