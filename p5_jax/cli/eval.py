"""Evaluate a run beside baselines. gin/eval.gin lists the macros; docs/evaluation.md is the manual."""

import argparse
from pathlib import Path
from typing import Any

from p5_jax.cli import settings

add_arguments = settings.add_gin_flags


def run(args: argparse.Namespace) -> None:
    from p5_jax.api.evaluate import evaluate
    from p5_jax.api.trained import Trained

    model, options = settings.configure(args, "eval.gin", Trained, evaluate)
    show(evaluate(Trained(**model), **options))


def show(results: dict[str, Any]) -> None:
    from p5_jax.evaluation import audit, report, tables

    print(f"\n{tables.summary(results['tables'])}\n")
    print(*audit.describe(results["audit"]), sep="\n")
    print(f"Report: {Path(results['output_dir']) / report.REPORT_FILE}")
