"""The kinds of answer. A new one is a subclass of Kind, and an entry here."""

from typing import Any

from p5_jax.answers.all_items import AllItems
from p5_jax.answers.choice import Choice
from p5_jax.answers.kind import Kind
from p5_jax.answers.ranking import Listed, YesNoRanked
from p5_jax.answers.rating import Rating
from p5_jax.answers.text import Text
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.templates import Template

# The first that can answer a prompt does.
KINDS: tuple[type[Kind[Any]], ...] = (Listed, AllItems, YesNoRanked, Choice, Rating, Text)


def kind_of(builder: ExampleBuilder, template: Template, listed: bool | None = None) -> Kind[Any]:
    """`listed` says whether the records have candidates. By default they do if a held-out one would."""
    if listed is None:
        listed = "candidates" in template.fields or YesNoRanked.takes(template)
    able = (kind for kind in KINDS if kind.takes(template) and (listed or not kind.is_listed))
    return next(able)(builder, template)
