"""What a batch job answers: every user, a split's records, or a file of requests."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from p5_jax.answers.answerer import Answerer
from p5_jax.answers.filters import Filters
from p5_jax.answers.kind import Line
from p5_jax.answers.kinds import kind_of
from p5_jax.answers.ranking import ListKind
from p5_jax.errors import P5Error
from p5_jax.prompts.mixture import task_name
from p5_jax.prompts.templates import Template
from p5_jax.serving.request_file import RequestFile
from p5_jax.serving.responses import COLUMNS, SCORE_COLUMNS, respond, score_records


@dataclasses.dataclass(frozen=True)
class JobInput:
    """A job's numbered inputs, and how a range of them is answered."""

    name: str
    size: int
    identity: object
    columns: Mapping[str, pa.DataType]
    blocks: Callable[[int, int, int], Iterator[list[Line]]]  # from a start, a stop and a block's size


def from_records(
    answerer: Answerer, template: Template, filters: Filters, scoring: bool, split: str | None
) -> JobInput:
    """A split's records or, with none, every user after their whole history."""
    builder, data, kind = answerer.builder, answerer.builder.data, kind_of(answerer.builder, template)
    by_user, asked = template.asks_next_item and not scoring, np.arange(data.num_users)
    if split is not None:
        asked = data.held_out(split)
        asked = asked[builder.mixture.suits(template, asked, split)]
        if by_user:  # a user's held-out rows share one history, and so one list
            asked = asked[np.unique(data.user[asked], return_index=True)[1]]
    elif not by_user:
        raise P5Error(
            f"Prompt {template.id} asks about a record here, so it needs --gin.SPLIT=test or valid, "
            "or an INPUT_FILE."
        )
    keys = ["user_id"] if isinstance(kind, ListKind) and not scoring else ["user_id", "item_id"]

    def blocks(start: int, stop: int, size: int) -> Iterator[list[Line]]:
        for block in (asked[first : first + size] for first in range(start, stop, size)):
            records = builder.sampler.futures(block) if split is None else kind.held_out(block, split)
            ids = {
                "user_id": data.users["user_id"].take(records.user),
                "item_id": data.items["item_id"].take(records.item),
            }
            lines = (
                score_records(answerer, template, records)
                if scoring
                else kind.serve(answerer, records, filters)
            )
            yield [
                key | line for key, line in zip(pa.table(ids).select(keys).to_pylist(), lines, strict=True)
            ]

    columns = {**dict.fromkeys(keys, pa.string()), **(SCORE_COLUMNS if scoring else kind.columns)}
    return JobInput(task_name(template.family), len(asked), split, columns, blocks)


def from_file(
    answerer: Answerer, template: Template | None, filters: Filters, scoring: bool, path: Path
) -> JobInput:
    file = RequestFile(path)

    def blocks(start: int, stop: int, size: int) -> Iterator[list[Line]]:
        entries = file.entries(start, stop)
        while block := list(itertools.islice(entries, size)):
            lines = respond(answerer, [request for _, request in block], template, filters, scoring)
            yield [{"line": number, **line} for (number, _), line in zip(block, lines, strict=True)]

    columns = {**COLUMNS, **(kind_of(answerer.builder, template).columns if template else {})}
    return JobInput(
        task_name(template.family if template else "requests"), file.size, file.digest, columns, blocks
    )
