"""Evaluates a run beside baselines."""

import importlib.metadata
import logging
from collections.abc import Sequence
from pathlib import Path

from p5_jax import hosts
from p5_jax.answers.calibration import TERMS
from p5_jax.answers.metrics import Outcomes
from p5_jax.answers.text import Writer
from p5_jax.checks import checked
from p5_jax.data.dataset import Dataset
from p5_jax.decoding.predictor import Predictor
from p5_jax.decoding.ranker import Ranker
from p5_jax.errors import P5Error
from p5_jax.evaluation import report, transfer
from p5_jax.evaluation.answers import filtered_next_item, grade
from p5_jax.evaluation.audit import audit
from p5_jax.evaluation.baselines import Baselines
from p5_jax.evaluation.eval_sets import Kind, Users, default_prompts, plan_studies
from p5_jax.evaluation.tables import Json, Table, best_baseline, tables_of
from p5_jax.paths import as_path
from p5_jax.runs.loaded import LoadedRun
from p5_jax.training.log import read_log

_log = logging.getLogger(__name__)


@checked
def evaluate(
    run: str | Path | LoadedRun,
    output_dir: str | Path | None = None,
    split: str = "test",
    prompts: Sequence[str] | None = None,
    users: Users = None,
    transfer_dir: str | Path | None = None,
    checkpoint: str | int = "best",
    data_dir: str | Path | None = None,
) -> Json:
    """Writes metrics.json and report.html, and returns what the first holds."""
    trained = run if isinstance(run, LoadedRun) else LoadedRun(run, checkpoint, data_dir)
    source = builder = trained.builder
    if isinstance(users, int) and users < 1:
        raise P5Error("EVAL_USERS must be 1 or more, or 'all'.")
    if transfer_dir is not None and split != "test":
        raise P5Error("TRANSFER_DATA_DIR takes no SPLIT: all of its shared users' records are evaluated.")
    named = [source.template(prompt) for prompt in dict.fromkeys(prompts or ())]
    if transfer_dir is None:
        rows = source.data.held_out(split)
        templates, baselines, place = named or default_prompts(source, split), Baselines(source), split
    else:
        templates = named or [t for t in source.templates.values() if t.family == transfer.FAMILY]
        domain = transfer.Transfer(source, Dataset(transfer_dir), templates)
        builder, rows, place = domain.builder, domain.rows, f"transfer-{Path(transfer_dir).resolve().name}"
        templates = named or builder.mixture.prompts(transfer.FAMILY)
        baselines = Baselines(source, builder, domain.own_user)
    studies = plan_studies(builder, templates, rows, split, users)
    if not studies:
        raise P5Error("No held-out record suits these prompts. Name others with --gin.PROMPTS.")
    folder = as_path(output_dir or trained.run.path / "eval" / ("" if place == "test" else place))
    folder.mkdir(parents=True, exist_ok=True)
    for line in builder.mixture.left_out():
        _log.info(line)

    ranker = trained.ranker() if transfer_dir is None else Ranker(Predictor(trained.model, builder))
    writer = Writer(ranker.predictor, trained.trusted_text if transfer_dir is None else None)
    tables: list[Table] = []
    samples = {}
    for study in studies:
        sample = f"{len(study.records):,} of " * (len(study.records) < study.population)
        _log.info(f"Evaluating {study.name} on {sample}{study.population:,} records.")
        model: dict[str, list[Outcomes]] = {}
        for template in study.templates:
            systems, samples[template.id] = grade(ranker, writer, study, template)
            model |= systems
        made = tables_of(study, model, baselines.grade(study) | filtered_next_item(ranker, study))
        tables += made if trained.hide_seen else made[::-1]  # the run's own way with seen items comes first

    shown = [
        table.to_json(
            lambda p: "seen prompt" if p.partition(" + ")[0] in source.mixture.trained else "unseen prompt"
        )
        for table in tables
    ]
    ranking = next((table for table in tables if table.study.kind is Kind.ALL_ITEMS), None)
    results = {
        "run": trained.run.path.resolve().name,
        "output_dir": str(folder),
        "step": trained.step,
        "split": split,
        "transfer": transfer_dir and Path(transfer_dir).resolve().name,
        "data_fingerprint": builder.data.manifest.fingerprint,
        "hide_seen": trained.hide_seen,
        "prior": {way: dict(zip(TERMS[way], x.tolist(), strict=True)) for way, x in ranker.weights.items()},
        "own_text": sorted(trained.trusted_text),
        "headline": _headline(shown),
        "tables": shown,
        "breakdowns": ranking.breakdowns(builder.data) if ranking else [],
        "audit": audit(source),
        "samples": samples,
        "settings": {
            "versions": {
                name: importlib.metadata.version(name)
                for name in ("p5-jax", "jax", "sacrebleu", "rouge-score")
            },
            "evaluation": {"users": users, "prompts": {t.id: [t.input, t.target] for t in templates}},
            **{name: trained.run.stored[name] for name in ("data_fingerprint", "recipe", "model")},
        },
    }
    hosts.on_lead(lambda: report.write(folder, results, tables, read_log(trained.run.path)))
    return results


def _headline(tables: Sequence[Json]) -> Json:
    """For each family, the main metric of its first prompt."""
    found: Json = {}
    for table in tables:
        row, rival, metric = table["rows"][0], best_baseline(table), table["main_metric"]
        headline = {
            "table": table["name"],
            "prompt": row["system"],
            "metric": metric,
            **row["metrics"][metric],
        }
        baseline = rival and {"system": rival["system"], **rival["metrics"][metric]}
        found.setdefault(table["family"], headline | {"best_baseline": baseline})
    return found
