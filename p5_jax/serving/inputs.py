"""What a batch job answers: every user, every item, a split's records, or a file of requests."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from p5_jax.answers.kind import Line
from p5_jax.answers.kinds import kind_of
from p5_jax.answers.ranking import BECAUSE_COLUMN, ListKind
from p5_jax.answers.related import related
from p5_jax.errors import P5Error
from p5_jax.prompts.mixture import task_name
from p5_jax.ragged import Ragged
from p5_jax.serving.request_file import RequestFile
from p5_jax.serving.responses import COLUMNS, SCORE_COLUMNS, ServingOptions, respond, score_records


@dataclasses.dataclass(frozen=True)
class JobInput:
    """A job's numbered inputs, and how a range of them is answered."""

    name: str
    size: int
    identity: object
    columns: Mapping[str, pa.DataType]
    blocks: Callable[[int, int, int], Iterator[list[Line]]]  # from a start, a stop and a block's size


def from_records(options: ServingOptions, split: str | None, time: float = np.nan) -> JobInput:
    """A split's records or, with none, every user but the guests, after their whole history."""
    answerer, builder, scoring = options.answerer, options.answerer.builder, options.scoring
    if not (template := options.template or builder.mixture.ranking_prompt()):
        raise P5Error("This run learnt no prompt that ranks all items. Name another with --gin.PROMPT.")
    data, kind, filters = builder.data, kind_of(builder, template), options.filters
    by_user, asked = template.asks_next_item and not scoring, np.flatnonzero(~data.guest)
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
            records = dataclasses.replace(records, asked_at=np.full(len(records), time))
            users, items = data.users.select(["user_id"]), data.items["item_id"].take(records.item)
            ids = users.take(records.user).append_column("item_id", items).select(keys).to_pylist()
            lines = (
                score_records(answerer, template, records)
                if scoring
                else kind.serve(answerer, records, filters)
            )
            yield [key | line for key, line in zip(ids, lines, strict=True)]

    columns = {**dict.fromkeys(keys, pa.string()), **(SCORE_COLUMNS if scoring else kind.columns)}
    columns |= BECAUSE_COLUMN if filters.because else {}
    return JobInput(task_name(template.family), len(asked), split, columns, blocks)


def from_catalogue(options: ServingOptions, name: str) -> JobInput:
    """The similar items of every item, or those that go with it."""
    kind, ids = related(options.answerer, name), options.answerer.builder.data.items["item_id"]

    def blocks(start: int, stop: int, size: int) -> Iterator[list[Line]]:
        for items in (np.arange(first, min(first + size, stop)) for first in range(start, stop, size)):
            lines = kind.serve(Ragged.from_matrix(items[:, None]), options.filters)
            yield [{"item_id": x} | line for x, line in zip(ids.take(items).to_pylist(), lines, strict=True)]

    columns = {
        "item_id": pa.string(),
        **ListKind.columns,
        **(BECAUSE_COLUMN if options.filters.because else {}),
    }
    return JobInput(task_name(name), len(ids), None, columns, blocks)


def from_file(options: ServingOptions, path: Path) -> JobInput:
    file, template = RequestFile(path), options.template

    def blocks(start: int, stop: int, size: int) -> Iterator[list[Line]]:
        entries = file.entries(start, stop)
        while block := list(itertools.islice(entries, size)):
            lines = respond(options, [request for _, request in block])
            yield [{"line": number, **line} for (number, _), line in zip(block, lines, strict=True)]

    columns = {**COLUMNS, **(kind_of(options.answerer.builder, template).columns if template else {})}
    name = task_name(template.family if template else "_".join(filter(None, [options.related, "requests"])))
    return JobInput(name, file.size, file.digest, columns, blocks)
