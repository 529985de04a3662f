"""What a kind of answer must provide. Every answer, in validation, evaluation or serving, comes from one."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from p5_jax.answers.answerer import Answerer
from p5_jax.answers.baselines import Baselines
from p5_jax.answers.filters import Filters
from p5_jax.answers.metrics import Columns, Outcomes
from p5_jax.answers.prior import CandidatePool, RatingTerms
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.sampling import EVAL_CANDIDATES, RecordBatch
from p5_jax.prompts.templates import Template

Line = dict[str, Any]  # of output, in the user's own IDs
SAMPLES = 3  # of each prompt, in a report


@dataclasses.dataclass(frozen=True)
class Query:
    """A batch to answer, once under each of `filters`."""

    records: RecordBatch
    filters: Sequence[Filters]
    prompts: Examples | None = None  # in place of the template's own words
    is_graded: bool = True  # False allows a kind to skip the model where its answer is not served
    is_fitted: bool = False  # whether the prior's terms are wanted for every record


@dataclasses.dataclass(frozen=True)
class Answers[T]:
    """A batch's answers by the model alone, and as they are served."""

    alone: T
    served: T
    added: str = ""  # what serving adds, if anything: "prior", "quotes" or "words"
    mode: str = ""  # of the prior
    terms: CandidatePool | RatingTerms | None = None  # the prior's, where it is on


class Kind[T]:
    """One template's way from records to predictions, and from those to output lines and metrics."""

    fields: ClassVar[Sequence[str]]  # the target fields that it answers
    is_listed: ClassVar[bool] = False  # whether it ranks each record's own candidates
    label: ClassVar[str]  # in the names of SeqIO's metrics
    title: ClassVar[str]
    metric: ClassVar[str]  # the main one
    # The filters that held-out records are graded under, each by the ending of its table's name.
    protocols: ClassVar[Mapping[str, Filters]] = {"": Filters()}
    most_users: ClassVar[int] = 50_000  # in a table, by default
    columns: ClassVar[Mapping[str, pa.DataType]]  # of an output line

    def __init__(self, builder: ExampleBuilder, template: Template) -> None:
        self.builder, self.template, self.field = builder, template, template.answer_field or ""
        self.table = [template]  # the prompts that its baselines stand beside, and may see as much as

    @classmethod
    def takes(cls, template: Template) -> bool:
        return template.answer_field in cls.fields

    @property
    def subject(self) -> str:
        """What is asked for. Prompts with the same subject share a table."""
        return self.title

    def held_out(self, rows: np.ndarray, split: str) -> RecordBatch:
        """Rows as the prompt needs them. Draws depend on the row alone, so every run gets the same."""
        sampler = self.builder.sampler
        return sampler.for_template(sampler.plain(rows), self.template, split, EVAL_CANDIDATES)

    def serve(
        self, answerer: Answerer, records: RecordBatch, filters: Filters, prompts: Examples | None = None
    ) -> list[Line]:
        (answers,) = self.answer(answerer, Query(records, [filters], prompts, is_graded=False))
        return self.lines(answers.served)

    def measure(self, answerer: Answerer, records: RecordBatch, to_fit: bool = False) -> list[Answers[T]]:
        """The answers under each of the protocols."""
        return self.answer(answerer, Query(records, list(self.protocols.values()), is_fitted=to_fit))

    def outcomes(self, records: RecordBatch, predictions: T) -> Outcomes:
        return Outcomes(records.user, self.grade(records, predictions))

    def prompts(self, query: Query) -> Examples:
        return query.prompts or self.builder.inputs(self.template, query.records)[0]

    def answer(self, answerer: Answerer, query: Query) -> list[Answers[T]]:
        """One for each of the query's filters."""
        raise NotImplementedError

    def lines(self, predictions: T) -> list[Line]:
        raise NotImplementedError

    def samples(self, predictions: T) -> list[str]:
        """The first few, as a report shows them."""
        return [str(line["prediction"]) for line in self.lines(predictions)[:SAMPLES]]

    def grade(self, records: RecordBatch, predictions: T) -> Columns:
        raise NotImplementedError

    def baselines(self, rules: Baselines, records: RecordBatch) -> dict[str, list[T]]:
        """Each baseline's predictions under each protocol."""
        raise NotImplementedError

    def grade_text(self, answers: Sequence[str], targets: Sequence[str]) -> Columns:
        """For an evaluator that decodes free text, as T5X's does."""
        return {"correct": np.array(answers) == np.array(targets)}
