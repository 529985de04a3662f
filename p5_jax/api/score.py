"""Grades another system's predictions on our split, beside the baselines."""

from pathlib import Path

from p5_jax.answers.baselines import Baselines
from p5_jax.data.dataset import Dataset
from p5_jax.evaluation.eval_sets import eval_sets
from p5_jax.evaluation.predictions import PROMPTS, Predictions, check_made_for
from p5_jax.evaluation.tables import Json, tables_of
from p5_jax.paths import as_path
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.config import PromptConfig


def score(
    data_dir: str | Path, predictions: str | Path, split: str = "test", field: str | None = None
) -> Json:
    data = Dataset(data_dir)
    rows, path = data.held_out(split), as_path(predictions)
    doubts, theirs = check_made_for(path, data, split), Predictions(path, data, field)
    builder = ExampleBuilder.build(data, PromptConfig())
    baselines, tables = Baselines(builder), []
    for name in theirs.given:
        for one in eval_sets(builder, [builder.templates[PROMPTS[name]]], rows, split, "all"):
            tables += tables_of(one, one.graded({"given": theirs.of(name, one)}), one.baselines(baselines))
    return {
        "split": split,
        "data_fingerprint": data.manifest.fingerprint,
        "notes": doubts + theirs.notes,
        "tables": [table.to_json(lambda _: "predictions") for table in tables],
    }
