"""Evaluates a run beside baselines."""

import importlib.metadata
import logging
from collections.abc import Sequence
from pathlib import Path

from p5_jax import hosts
from p5_jax.answers.all_items import AllItems
from p5_jax.answers.answerer import Answerer
from p5_jax.answers.baselines import Baselines
from p5_jax.checks import checked
from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error
from p5_jax.evaluation import report, transfer
from p5_jax.evaluation.audit import audit
from p5_jax.evaluation.eval_sets import Systems, Users, default_prompts, eval_sets
from p5_jax.evaluation.grading import filtered_next_item, grade, told_the_time
from p5_jax.evaluation.later import Later
from p5_jax.evaluation.tables import Json, ResultTable, best_baseline, tables_of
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
    later_dir: str | Path | None = None,
) -> Json:
    """Writes metrics.json and report.html, and returns what the first holds."""
    loaded = run if isinstance(run, LoadedRun) else LoadedRun(run, checkpoint)
    if data_dir is not None:
        loaded.run.check_data(Dataset(data_dir))
    source = builder = loaded.builder
    if (transfer_dir and later_dir) or ((transfer_dir or later_dir) and split != "test"):
        raise P5Error("SPLIT, TRANSFER_DATA_DIR and LATER_DATA_DIR each choose the records. Give only one.")
    templates = [source.template(prompt) for prompt in dict.fromkeys(prompts or ())]
    baselines, graded, later = Baselines(source), source.data, None
    if later_dir is not None:
        later = Later(source, graded := Dataset(later_dir))
        templates = templates or list(filter(None, [source.mixture.ranking_prompt()]))
        sets, place = [later.eval_set(templates, users)], f"later-{later.summary['name']}"
    elif transfer_dir is not None:
        zero_shot = [t for t in source.templates.values() if t.family == transfer.FAMILY]
        domain = transfer.Transfer(source, graded := Dataset(transfer_dir), templates or zero_shot)
        builder, baselines = domain.builder, Baselines(source, domain.own_user)
        templates = templates or builder.mixture.prompts(transfer.FAMILY)
        sets = eval_sets(builder, templates, domain.rows, split, users)
        place = f"transfer-{Path(transfer_dir).resolve().name}"
    else:
        rows, templates = source.data.held_out(split), templates or default_prompts(source, split)
        sets, place = eval_sets(builder, templates, rows, split, users), split
    if not sets:
        raise P5Error("No held-out record suits these prompts. Name others with --gin.PROMPTS.")
    folder = as_path(output_dir or loaded.run.path / "eval" / ("" if place == "test" else place))
    folder.mkdir(parents=True, exist_ok=True)
    for line in builder.mixture.left_out():
        _log.info(line)

    answerer = loaded.answerer()
    if transfer_dir is not None:  # where nothing was calibrated
        answerer = Answerer(builder, answerer.predictor, answerer.neighbours)
    tables: list[ResultTable] = []
    samples = {}
    for one in sets:
        _log.info(f"Evaluating {one.name} on {len(one.records):,} of {one.population:,} records.")
        model: Systems = {}
        for template in one.kind.table:
            systems, samples[template.id] = grade(answerer, one, template)
            model |= systems
        if graded is source.data:
            model |= told_the_time(answerer, one)
        made = tables_of(one, model, one.baselines(baselines) | filtered_next_item(answerer, one))
        tables += made if loaded.hide_seen else made[::-1]  # the one that is served comes first

    def label(system: str) -> str:
        return "seen prompt" if system.partition(" + ")[0] in source.mixture.trained else "unseen prompt"

    shown = [table.to_json(label) for table in tables]
    ranking = next((table for table in tables if isinstance(table.eval_set.kind, AllItems)), None)
    results = {
        "run": loaded.run.path.resolve().name,
        "output_dir": str(folder),
        "step": loaded.step,
        "split": split,
        "transfer": transfer_dir and Path(transfer_dir).resolve().name,
        "later": later and later.summary,
        "data_fingerprint": graded.manifest.fingerprint,
        "hide_seen": loaded.hide_seen,
        "prior": answerer.calibration.prior if answerer.calibration else {},
        "own_text": loaded.calibration.own_text_fields,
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
            **{name: loaded.run.stored[name] for name in ("data_fingerprint", "recipe", "model")},
        },
    }
    hosts.on_lead(lambda: report.write(folder, results, tables, read_log(loaded.run.path)))
    return results


def _headline(tables: Sequence[Json]) -> Json:
    """For each family, the main metric of its first prompt."""
    headlines: Json = {}
    for table in tables:
        row, rival, metric = table["rows"][0], best_baseline(table), table["main_metric"]
        headline = {"table": table["name"], "prompt": row["system"], "metric": metric}
        headline |= row["metrics"][metric]
        baseline = rival and {"system": rival["system"], **rival["metrics"][metric]}
        headlines.setdefault(table["family"], headline | {"best_baseline": baseline})
    return headlines
