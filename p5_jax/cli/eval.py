"""Evaluate a run beside baselines. gin/eval.gin lists the macros; docs/evaluation.md is the manual."""

import argparse
from typing import Any

from p5_jax.cli import cluster, settings
from p5_jax.paths import as_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    settings.add_gin_flags(parser)
    cluster.add_flags(parser)


def run(args: argparse.Namespace) -> None:
    from p5_jax import hosts
    from p5_jax.api.evaluate import evaluate

    cluster.join(args)
    (options,) = settings.configure(args, "eval.gin", evaluate)
    results = evaluate(**options)
    if hosts.is_lead():
        show(results)


def show(results: dict[str, Any]) -> None:
    from p5_jax.evaluation import audit, later, report, tables

    print(f"\n{tables.summary(results['tables'] + results['related'])}\n")
    if results["later"]:
        print(later.describe(results["later"]))
    print(*audit.describe(results["audit"]), sep="\n")
    print(f"Report: {as_path(results['output_dir']) / report.REPORT_FILE}")
