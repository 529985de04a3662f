"""The batch job: answers for all users or items, held-out records, a file of requests or a SeqIO task."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Interval

from p5_jax.answers.business_rules import BusinessRules
from p5_jax.answers.filters import Filters
from p5_jax.answers.kinds import kind_of
from p5_jax.answers.ranking import ListKind
from p5_jax.checks import checked
from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error
from p5_jax.paths import as_path
from p5_jax.runs.loaded import LoadedRun
from p5_jax.runs.remap import check_unseen
from p5_jax.serving import inputs
from p5_jax.serving.events import checked_time
from p5_jax.serving.requests import TOP_K, ListOptions
from p5_jax.serving.responses import ServingOptions
from p5_jax.serving.shards import MOST_SHARDS, Format, Shards


@checked
def infer(
    run: str | Path | LoadedRun,
    output_dir: str | Path,
    *,
    checkpoint: str | int = "best",
    data_dir: str | Path | None = None,
    split: str | None = None,
    input_file: str | Path | None = None,
    task: str | None = None,
    task_module: str | None = None,
    prompt: str | None = None,
    mode: Literal["predict", "score"] = "predict",
    count: int | None = None,
    hide_seen: bool | None = None,
    prior: bool | None = None,
    allowed_file: str | Path | None = None,
    excluded_file: str | Path | None = None,
    output_format: Format = "jsonl",
    shards: Annotated[int, Interval(ge=1, le=MOST_SHARDS)] = 1,
    shard: int | None = None,
    related: Literal["similar", "together"] | None = None,
    where: Any = None,
    boost: Any = None,
    cap: Any = None,
    because: bool = False,
    time: Any = None,
    items_file: str | Path | None = None,
) -> list[Path]:
    """Writes one shard, or each in turn, and returns their paths. docs/decoding.md explains the arguments."""
    if input_file and (split or task):
        raise P5Error("INPUT_FILE goes with neither SPLIT nor MIXTURE_OR_TASK_NAME.")
    if task_module and not task:
        raise P5Error("MIXTURE_OR_TASK_MODULE needs MIXTURE_OR_TASK_NAME.")
    if shard is not None and not 0 <= shard < shards:
        raise P5Error(f"--shard_id must be from 0 to below NUM_SHARDS, which is {shards}.")
    loaded, scoring = run if isinstance(run, LoadedRun) else LoadedRun(run, checkpoint), mode == "score"
    if data_dir is not None:
        loaded = loaded.on(Dataset(data_dir))
        if split or task:
            check_unseen(loaded.run.builder.data, loaded.builder.data)
    if items_file is not None:
        from p5_jax.serving import catalogue  # loads DuckDB

        changes = catalogue.changes_in_file(as_path(items_file), loaded)
        loaded = catalogue.amended(loaded, catalogue.usable(loaded, changes))
    builder, data = loaded.builder, loaded.catalogue
    template = loaded.template(prompt) if prompt else None
    kind = kind_of(builder, template) if template else None

    files = {"ALLOWED_ITEMS_FILE": allowed_file, "EXCLUDED_ITEMS_FILE": excluded_file}
    of_lists = {"TOP_K": count, "HIDE_SEEN": hide_seen, **files}
    of_lists |= {"WHERE": where, "BOOST": boost, "CAP": cap, "BECAUSE": because or None}
    if task or input_file:
        _refuse({"TIME": time}, "for a SeqIO task, or for INPUT_FILE, whose lines give their own")
    if related:
        for_users = {"SPLIT": split, "MIXTURE_OR_TASK_NAME": task, "PROMPT": prompt, "MODE": scoring or None}
        _refuse(
            {**for_users, "HIDE_SEEN": hide_seen, "PRIOR": prior, "TIME": time}, f"under RELATED={related}"
        )
    elif task:
        _refuse({**of_lists, "PROMPT": prompt, "PRIOR": prior or None}, "for a SeqIO task's free text")
    elif scoring:
        _refuse({**of_lists, "PRIOR": prior or None}, "under MODE=score")
    elif kind and not isinstance(kind, ListKind):
        _refuse(of_lists, f"for prompt {prompt}, which gives no list")
    elif kind and kind.is_listed:
        _refuse({"HIDE_SEEN": hide_seen or None}, f"for prompt {prompt}, which ranks candidates, seen or not")
    hide_seen = loaded.hide_seen if hide_seen is None else hide_seen
    allowed, excluded = _read_list(allowed_file, data), _read_list(excluded_file, data)
    filters = Filters.of(data, hide_seen, TOP_K if count is None else count, allowed, excluded)
    rules = BusinessRules.of(where, boost, cap)
    filters = ListOptions(because=because, rules=rules).added_to(filters, data)
    if filters.allowed is not None and not filters.allowed.any():
        raise P5Error("No item meets WHERE, so every list would be empty.")
    asked_at = math.nan if time is None else checked_time("TIME", time)

    answerer = loaded.answerer(prior)
    if task:
        from p5_jax.tasks.decoding import from_task  # loads TensorFlow

        source = from_task(answerer, task, task_module, scoring, split or "test")
    else:
        options = ServingOptions(answerer, template, filters, scoring, related, data)
        if input_file:
            source = inputs.from_file(options, as_path(input_file))
        elif related:
            source = inputs.from_catalogue(options, related)
        else:
            source = inputs.from_records(options, split, asked_at)
    identity = {
        "checkpoint": loaded.identity,
        "data": data.manifest.fingerprint,
        "input": source.identity,
        "allowed": None if filters.allowed is None else hashlib.sha256(filters.allowed.tobytes()).hexdigest(),
        "settings": [prompt, filters.count, hide_seen, answerer.calibration and vars(answerer.calibration)],
        "among candidates": bool(kind and not input_file and (kind.is_listed or kind.template.request_field)),
    }
    if because or time is not None or rules != BusinessRules():
        identity["rules"] = hashlib.sha256(repr([rules, because, asked_at]).encode()).hexdigest()
    output = Shards(as_path(output_dir), f"{source.name}-{mode}", output_format, shards, identity)
    return [output.write(number, source) for number in (range(shards) if shard is None else [shard])]


def _refuse(settings: Mapping[str, object], reason: str) -> None:
    for name in (name for name, value in settings.items() if value is not None):
        raise P5Error(f"{name} has no effect {reason}. Leave it out.")


def _read_list(file: str | Path | None, data: Dataset) -> Sequence[str] | None:
    if file is None:
        return None
    from p5_jax.data.prepare.lists import read_items  # loads DuckDB

    return read_items(as_path(file), data)
