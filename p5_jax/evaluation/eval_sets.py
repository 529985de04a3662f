"""Which prompts are evaluated, and on which held-out records."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from p5_jax.answers.baselines import Baselines
from p5_jax.answers.kind import Kind
from p5_jax.answers.kinds import kind_of
from p5_jax.answers.metrics import Outcomes
from p5_jax.checks import Count
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.templates import SHIPPED_FILES, Template

PAPER_PROMPTS = ["1-6", "1-10", "2-3", "2-13", "3-9", "3-3", "3-12", "4-1", "4-2", "4-4", "5-5", "5-8"]
PAPER_PROMPTS += ["5-1", "5-4"]
ADDED_PROMPTS = ("2-14", "3-13", "3-14", "5-9", "W-1", "W-8", "W-5", "W-9")
_REQUEST_USERS = 1000  # each different request is a search of its own for the filtered baseline
Users = Count | Literal["all"] | None
Systems = dict[str, list[Outcomes]]  # by name, with outcomes under each of a kind's protocols


@dataclasses.dataclass(frozen=True)
class EvalSet:
    """Held-out records, and the prompts that ask the same thing of them."""

    name: str
    kind: Kind[Any]  # the first prompt's, with all in its `table`
    records: RecordBatch
    population: int  # the records there would be with every user

    def graded(self, predictions: Mapping[str, Sequence[Any]]) -> Systems:
        outcomes = functools.partial(self.kind.outcomes, self.records)
        return {name: list(map(outcomes, each)) for name, each in predictions.items()}

    def baselines(self, rules: Baselines) -> Systems:
        return self.graded(self.kind.baselines(rules, self.records))


def default_prompts(builder: ExampleBuilder, split: str) -> list[Template]:
    """The paper's tables and the user's own prompts, as far as the run's training covers them.

    Settings are chosen on validation, so held-out prompts are left out there.
    """
    mixture = builder.mixture
    own = [t.id for t in builder.templates.values() if t.origin.partition(",")[0] not in SHIPPED_FILES]
    wanted = (*PAPER_PROMPTS, *ADDED_PROMPTS, *own)
    templates = [builder.templates[prompt] for prompt in wanted if prompt in builder.templates]
    return [
        template
        for template in sorted(templates, key=lambda template: mixture.families.index(template.family))
        if template.id not in mixture.unsupported
        and (template.family in mixture.rates or (template.id in own and template.held_out))
        and not (template.held_out and split == "valid")
    ]


def eval_sets(
    builder: ExampleBuilder, templates: Sequence[Template], rows: np.ndarray, split: str, users: Users
) -> list[EvalSet]:
    groups: dict[tuple[object, ...], list[Template]] = {}
    for template in templates:
        builder.mixture.require(template)
        kind, suits = kind_of(builder, template), builder.mixture.suits(template, rows, split)
        if suits.any():
            key = template.family, type(kind), kind.subject, suits.tobytes()
            groups.setdefault(key, []).append(template)
    sets: list[EvalSet] = []
    for first, *others in groups.values():
        kind, usable = kind_of(builder, first), rows[builder.mixture.suits(first, rows, split)]
        usual = _REQUEST_USERS if first.request_field else kind.most_users
        count = None if users == "all" else users or usual
        records = kind.held_out(builder.sampler.some_users(usable, count), split)
        kind.table += others
        name = ": ".join(dict.fromkeys([first.family, kind.subject]))
        if name in (one.name for one in sets):
            name += f" ({first.id})"
        sets.append(EvalSet(name, kind, records, len(usable)))
    return sets
