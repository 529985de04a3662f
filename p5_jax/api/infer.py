"""The batch job: answers for all users, held-out records, a file of requests or a SeqIO task."""

import dataclasses
import hashlib
import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from p5_jax.answers.text import is_quotable
from p5_jax.checks import checked
from p5_jax.data.dataset import Dataset
from p5_jax.decoding.job import Job, Line
from p5_jax.errors import P5Error
from p5_jax.evaluation.eval_sets import Kind, cases_for
from p5_jax.paths import as_path
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.mixture import task_name
from p5_jax.prompts.templates import Answer, Template
from p5_jax.runs.loaded import LoadedRun
from p5_jax.runs.remap import check_unseen
from p5_jax.serving.request_file import RequestFile
from p5_jax.serving.responses import answer
from p5_jax.serving.shards import COLUMNS, Shards

_log = logging.getLogger(__name__)
_MOST_BLOCK, _LEAST_BLOCKS = 4096, 16
_COUNTS = {
    "unknown_user": "name a user that the data lacks",
    "unknown_items": "name items that the data lacks",
    "fallback": "have no known history and got the most popular items",
    "empty": "list no item, since HIDE_SEEN, the filters or the candidates leave none",
    "error": "could not be answered, and say why",
}


@dataclasses.dataclass(frozen=True)
class _Source:
    name: str
    size: int
    identity: object
    columns: Mapping[str, pa.DataType]
    blocks: Callable[[int, int, int], Iterator[list[Line]]]  # from a start, a stop and a block's size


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
    mode: str = "predict",
    count: int = 10,
    hide_seen: bool | None = None,
    prior: bool | None = None,
    allowed_file: str | Path | None = None,
    excluded_file: str | Path | None = None,
    output_format: str = "jsonl",
    shards: int = 1,
    shard: int | None = None,
) -> list[Path]:
    """Writes one shard, or each in turn, and returns their paths. docs/decoding.md explains the arguments."""
    if input_file and (split or task):
        raise P5Error("INPUT_FILE goes with neither SPLIT nor MIXTURE_OR_TASK_NAME.")
    if task and (prompt or allowed_file or excluded_file):
        raise P5Error("A SeqIO task is decoded as free text, so it takes no PROMPT and no list of items.")
    if task_module and not task:
        raise P5Error("MIXTURE_OR_TASK_MODULE needs MIXTURE_OR_TASK_NAME.")
    if shard is not None and not 0 <= shard < shards:
        raise P5Error(f"--shard_id must be from 0 to below NUM_SHARDS, which is {shards}.")
    trained = run if isinstance(run, LoadedRun) else LoadedRun(run, checkpoint)
    if data_dir is not None:
        trained = trained.on(Dataset(data_dir))
        if split or task:
            check_unseen(trained.run.builder.data, trained.builder.data)
    template = trained.template(prompt) if prompt else None
    of_records = None if input_file or task else _record_prompt(trained.builder, template, split, mode)
    allowed, excluded = (_listed(file, trained.builder.data) for file in (allowed_file, excluded_file))
    job = trained.job(count, hide_seen, prior, allowed, excluded, mode)
    if of_records:
        source = _records(job, of_records, split)
    elif input_file:
        source = _file(job, template, as_path(input_file))
    else:
        source = _task(job, str(task), task_module, split or "test")
    identity = {
        "checkpoint": trained.identity,
        "data": trained.builder.data.manifest.fingerprint,
        "input": source.identity,
        "allowed": None if job.allowed is None else hashlib.sha256(job.allowed.tobytes()).hexdigest(),
        "settings": [prompt, count, job.hide_seen, sorted(job.ranker.weights)],
    }
    if prior is not False and (input_file or template):
        identity["own text"] = sorted(trained.trusted_text)
    if of_records and (_among_candidates(of_records) or of_records.request_field):
        identity["among candidates"] = True
    output = Shards(as_path(output_dir), f"{source.name}-{mode}", output_format, shards, identity)
    wanted = range(shards) if shard is None else [shard]
    for number in wanted:
        _write(output, number, source)
    return [output.path(number) for number in wanted]


def _write(output: Shards, shard: int, source: _Source) -> None:
    # Blocks do not depend on the number of shards, so neither does any batch, or any digit of a score.
    block = int(np.clip(math.ceil(source.size / _LEAST_BLOCKS), 1, _MOST_BLOCK))
    blocks = math.ceil(source.size / block)
    start, stop = (min(source.size, edge * blocks // output.count * block) for edge in (shard, shard + 1))
    name = output.path(shard).name
    if (counts := output.finished(shard)) is not None:
        _log.info(f"{name} is finished already.")
    else:
        total = math.ceil((stop - start) / block)
        shown = tqdm(source.blocks(start, stop, block), total=total, unit="block", disable=None)
        counts = output.write(shard, shown, source.columns)
    for kind, text in _COUNTS.items():
        if counts.get(kind):
            _log.warning(f"{name}: {counts[kind]:,} of {counts['lines']:,} lines {text}.")


def _record_prompt(
    builder: ExampleBuilder, template: Template | None, split: str | None, mode: str
) -> Template:
    template = template or builder.mixture.ranking_prompt()
    if template is None:
        raise P5Error(
            "This run was trained on no prompt that ranks all items. Name another with --gin.PROMPT."
        )
    if split is None and not (template.ranks_all_items and mode != "score"):
        raise P5Error(
            f"Prompt {template.id} asks about a record here, so it needs --gin.SPLIT=test or valid, "
            "or an INPUT_FILE."
        )
    return template


def _among_candidates(template: Template) -> bool:
    return Kind.of(template) in (Kind.LIST, Kind.YES_NO)


def _records(job: Job, template: Template, split: str | None) -> _Source:
    """Every user after their whole history, or a split's records."""
    builder = job.ranker.predictor.builder
    data = builder.data
    by_user = template.ranks_all_items and job.mode == "predict"
    listed = _among_candidates(template)
    if split is not None:
        asked = data.held_out(split)
        asked = asked[builder.mixture.suits(template, asked, split)]
        if by_user:  # a user's held-out rows share one history, and so one list
            asked = asked[np.unique(data.user[asked], return_index=True)[1]]
    else:
        asked = np.arange(data.num_users)
    keys = (
        ["user"] if job.mode == "predict" and (listed or template.answer is Answer.ITEM) else ["user", "item"]
    )

    def blocks(start: int, stop: int, size: int) -> Iterator[list[Line]]:
        for block in (asked[first : first + size] for first in range(start, stop, size)):
            records = (
                builder.sampler.futures(block)
                if split is None
                else cases_for(builder, template, block, split)
            )
            ids = {
                f"{kind}_id": getattr(data, f"{kind}s")[f"{kind}_id"].take(getattr(records, kind))
                for kind in keys
            }
            yield [
                x | y
                for x, y in zip(
                    pa.table(ids).to_pylist(), job.answers(template, records, listed), strict=True
                )
            ]

    columns = {f"{kind}_id": pa.string() for kind in keys} | _answer_columns(job, template, listed)
    return _Source(task_name(template.family), len(asked), split, columns, blocks)


def _file(job: Job, template: Template | None, path: Path) -> _Source:
    file = RequestFile(path)

    def blocks(start: int, stop: int, size: int) -> Iterator[list[Line]]:
        entries = file.entries(start, stop)
        while block := list(itertools.islice(entries, size)):
            lines = answer(job, [request for _, request in block], template)
            yield [{"line": number, **line} for (number, _), line in zip(block, lines, strict=True)]

    columns = COLUMNS | (_answer_columns(job, template, False) if template else {})
    return _Source(
        task_name(template.family if template else "requests"), file.size, file.digest, columns, blocks
    )


def _task(job: Job, name: str, module: str | None, split: str) -> _Source:
    from p5_jax.tasks.decoding import TaskExamples  # loads TensorFlow

    predictor = job.ranker.predictor
    task = TaskExamples(predictor.builder, name, module, split)

    def blocks(start: int, stop: int, size: int) -> Iterator[list[Line]]:
        for block, texts in task.blocks(start, stop, size):
            targets = block.pop("targets")
            found = (
                job.scores(block, targets)
                if job.mode == "score"
                else [{"prediction": x} for x in predictor.texts(block)]
            )
            yield [{"inputs": one, **line} for one, line in zip(texts, found, strict=True)]

    inputs = pa.struct({f"{side}_pretokenized": pa.string() for side in ("inputs", "targets")})
    answered = "score" if job.mode == "score" else "prediction"
    return _Source(name, task.size, task.digest, {"inputs": inputs, answered: COLUMNS[answered]}, blocks)


def _answer_columns(job: Job, template: Template, listed: bool) -> dict[str, pa.DataType]:
    if job.mode == "score":
        names = ["score"]
    elif listed or template.answer is Answer.ITEM:
        names = ["items", "scores"]
    elif template.answer is Answer.RATING:
        return {"prediction": pa.float64()}
    elif is_quotable(template):
        names = ["prediction", "quoted", "evidence"]
    else:
        names = ["prediction"] + ["probability"] * (template.answer is Answer.CHOICE)
    return {name: COLUMNS[name] for name in names}


def _listed(file: str | Path | None, data: Dataset) -> Sequence[str] | None:
    if file is None:
        return None
    from p5_jax.data.prepare.lists import read_items  # loads DuckDB

    return read_items(as_path(file), data)
