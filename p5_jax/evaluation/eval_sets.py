"""A study is one set of held-out records, and the prompts and metrics that go with it."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import Literal

import numpy as np

from p5_jax.answers.metrics import CUTOFFS, Outcomes, ranks
from p5_jax.data.dataset import SPLITS
from p5_jax.decoding.predictor import Ranking
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.keywords import Keywords
from p5_jax.prompts.sampling import EVAL_CANDIDATES, RecordBatch
from p5_jax.prompts.templates import SHIPPED_FILES, Answer, Template

PAPER_PROMPTS = (
    "1-6",
    "1-10",
    "2-3",
    "2-13",
    "3-9",
    "3-3",
    "3-12",
    "4-1",
    "4-2",
    "4-4",
    "5-5",
    "5-8",
    "5-1",
    "5-4",
)
ADDED_PROMPTS = ("2-14", "3-13", "3-14", "5-9", "W-1", "W-8", "W-5", "W-9")
_REQUEST_USERS = 1000  # each different request is a search of its own for the filtered baseline
Users = int | Literal["all"] | None


class Kind(enum.Enum):
    """How a prompt is decoded and scored: its title, its main metric, and the most users by default."""

    ALL_ITEMS = ("ranking all items", "NDCG@10", 50_000)
    LIST = ("ranking listed candidates", "HR@10", 5_000)
    YES_NO = ("ranking candidates by yes/no", "HR@10", 1_000)
    RATING = ("rating", "RMSE", 50_000)
    CHOICE = ("two-way choice", "accuracy", 50_000)
    TEXT = ("text", "ROUGE-L", 50_000)

    def __init__(self, title: str, metric: str, users: int) -> None:
        self.title, self.metric, self.users = title, metric, users

    @staticmethod
    def of(template: Template) -> "Kind":
        if template.answer is Answer.ITEM:
            return Kind.LIST if "candidates" in template.fields else Kind.ALL_ITEMS
        return Kind.YES_NO if template.answer_field == "is_item" else Kind[template.answer.name]


@dataclasses.dataclass(frozen=True)
class EvalSet:
    name: str
    kind: Kind
    templates: list[Template]
    records: RecordBatch
    population: int  # the records there would be with every user
    keywords: Keywords | None = None  # for requests in words

    @property
    def variants(self) -> tuple[str, ...]:
        return ("seen hidden", "seen kept") if self.kind is Kind.ALL_ITEMS else ("",)

    def outcomes(self, **columns: np.ndarray) -> Outcomes:
        return Outcomes(self.records.user, columns)

    def ranked(self, items: np.ndarray, scores: np.ndarray, catalogue: int) -> Outcomes:
        """From each record's scored items, in any order. Coverage counts only where all items compete."""
        rank = ranks(items, scores, self.records.item)
        if self.kind is not Kind.ALL_ITEMS:
            return self.outcomes(rank=rank)
        top = Ranking.of(items, scores).items[:, : CUTOFFS[-1]]
        columns = {"rank": rank, "top": top, "catalogue": np.array(catalogue)}
        if self.keywords:
            has = (self.keywords.missing(self.records.keywords, top) == 0) & (top >= 0)
            columns["matching"] = has.sum(1) / np.maximum((top >= 0).sum(1), 1)
        return self.outcomes(**columns)


def default_prompts(builder: ExampleBuilder, split: str) -> list[Template]:
    """The paper's tables and the user's own prompts, as far as the run's training covers them.

    Settings are chosen on validation, so held-out prompts are left out there.
    """
    mixture = builder.mixture
    own = [t.id for t in builder.templates.values() if t.origin.partition(",")[0] not in SHIPPED_FILES]
    templates = [
        builder.templates[p] for p in (*PAPER_PROMPTS, *ADDED_PROMPTS, *own) if p in builder.templates
    ]
    return [
        template
        for template in sorted(templates, key=lambda template: mixture.families.index(template.family))
        if template.id not in mixture.unsupported
        and (template.family in mixture.rates or (template.id in own and template.held_out))
        and not (template.held_out and split == "valid")
    ]


def plan_studies(
    builder: ExampleBuilder, templates: Sequence[Template], rows: np.ndarray, split: str, users: Users
) -> list[EvalSet]:
    """Groups prompts that ask the same thing of the same records."""
    groups: dict[tuple[object, ...], list[Template]] = {}
    for template in templates:
        builder.mixture.require(template)
        suits = builder.mixture.suits(template, rows, split)
        if suits.any():
            key = (template.family, Kind.of(template), _subject(template), suits.tobytes())
            groups.setdefault(key, []).append(template)
    studies: list[EvalSet] = []
    for group in groups.values():
        first, kind = group[0], Kind.of(group[0])
        usable = rows[builder.mixture.suits(first, rows, split)]
        count = None if users == "all" else users or (_REQUEST_USERS if first.request_field else kind.users)
        records = cases_for(builder, first, builder.sampler.some_users(usable, count), split)
        name = ": ".join(dict.fromkeys([first.family, _subject(first) or kind.title]))
        if name in (study.name for study in studies):
            name += f" ({first.id})"
        keywords = builder.sampler.keywords if first.request_field else None
        studies.append(EvalSet(name, kind, group, records, len(usable), keywords))
    return studies


def cases_for(builder: ExampleBuilder, template: Template, rows: np.ndarray, split: str) -> RecordBatch:
    """Held-out rows as a prompt needs them. Draws depend on the row alone, so every run gets the same."""
    sampler, number = builder.sampler, SPLITS.index(split)
    records = sampler.plain(rows)
    if Kind.of(template) is Kind.YES_NO:
        return dataclasses.replace(records, candidates=sampler.candidates(records, number))
    return sampler.for_template(records, template, number, EVAL_CANDIDATES)


def true_choices(builder: ExampleBuilder, study: EvalSet) -> np.ndarray:
    liking = study.templates[0].answer_field == "liked"
    return builder.vocabulary.scale.liked(study.records.rating) if liking else study.records.truth


def _subject(template: Template) -> str:
    """What is asked for, where the kind alone does not say."""
    if template.request_field:
        return f"by {template.request_field}"
    if template.answer_field == "explanation" and "feature" in template.input_fields:
        return "from a feature"
    if template.answer is Answer.TEXT:
        return template.answer_field or template.target
    if template.answer is Answer.RATING and "review" in template.fields:
        return "rating from a review"
    return {"liked": "like or dislike", "is_rating": "is the rating right"}.get(
        template.answer_field or "", ""
    )
