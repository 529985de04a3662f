"""A free question, made ready for the model as one of its prompts."""

import dataclasses
import re

import numpy as np

from p5_jax.answers.all_items import AllItems
from p5_jax.answers.rating import Rating
from p5_jax.errors import P5Error
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.templates import TEXT_FIELDS, Template
from p5_jax.prompts.tokenizer import EOS
from p5_jax.ragged import Ragged
from p5_jax.serving.questions.description import Description, describe
from p5_jax.serving.questions.intent import asked_about
from p5_jax.serving.questions.question import Mention, Question, first_known


@dataclasses.dataclass(frozen=True)
class Reading:
    """What a question was taken to ask."""

    prompts: Examples  # of one row
    record: RecordBatch  # likewise; a user or an item that is not named is -1
    unwanted_items: list[int]  # as after "no horror"
    understood: dict[str, list[str]]  # what its words were taken to mean, beyond its IDs
    targets: list[int]  # the tokens of an answer to be scored


def read_as(
    builder: ExampleBuilder, question: Question, template: Template, target: str | None = None
) -> Reading:
    """The model reads the question's own words, except in a prompt that must be filled with evidence.

    If the template needs a history and the question lists none, the user's is added at the end.
    """
    fields, asked = template.input_fields, asked_about(question, template)
    plain = Description(parts=list(question.parts))
    description = describe(builder, question) if template.request_field else plain
    parts, history = [*description.parts, *filter(None, [question.review])], None
    events: dict[str, Ragged] = {}
    if "history" in fields and (lists := [one for one in question.lists if one is not asked]):
        history = Mention("item", [item for one in lists for item in one.numbers])
        parts = [history if part is lists[0] else part for part in parts if part not in lists[1:]]
    elif "history" in fields and question.user is not None:
        own = builder.sampler.futures(np.array([question.user]))
        parts.append(history := Mention("item", own.history.tolist()[0]))
        events = {"events": own.events}
    # With its prompt named, a question may be the bare review.
    review = question.review or " ".join(part for part in question.parts if isinstance(part, str))
    rating, texts = None, dict.fromkeys(TEXT_FIELDS, "") | {"review": review}
    if template.answer_field == "explanation":
        rating, texts["feature"] = question.rating(), question.feature() or ""
    record = RecordBatch.of(
        user=np.array([-1 if question.user is None else question.user]),
        item=np.array([(asked or question.lists[-1]).numbers[0] if question.lists else -1]),
        rating=[rating],
        history=Ragged.from_lists([history.numbers if history else []]),
        candidates=Ragged.from_lists([asked.numbers if asked and "candidates" in fields else []]),
        keywords=Ragged.from_lists([list(dict.fromkeys(description.keywords))]),
        texts={name: np.array([text], object) for name, text in texts.items()},
        **events,
    )
    if template.reads_evidence:
        if "rating" in fields and rating is None:
            raise P5Error(f'Prompt {template.id} needs a rating, such as "4 stars".')
        prompts = builder.inputs(template, record)[0]
    else:
        prompts = _own_words(builder, template, record, parts, history)
    targets = [] if target is None else _answer(builder, template, target)
    unwanted = builder.sampler.keywords.holders(description.without).tolist() if description.without else []
    understood = {"titled_items": [builder.data.items["item_id"][x].as_py() for x in question.titled_items]}
    for name, keywords in (("keywords", record.keywords.row(0).tolist()), ("without", description.without)):
        understood[name] = [builder.sampler.keywords.words[number] for number in keywords]
    return Reading(prompts, record, unwanted, {name: x for name, x in understood.items() if x}, targets)


def _own_words(
    builder: ExampleBuilder,
    template: Template,
    record: RecordBatch,
    parts: list[str | Mention],
    history: Mention | None,
) -> Examples:
    pieces, ages, record = [], {}, builder.shown(record)
    for index, part in enumerate(parts):
        if isinstance(part, str):
            piece = builder.vocabulary.tokenizer.encode([" ".join(part.split())])
        elif part is history:
            piece, ages[index] = builder.fields.listed(record.history.tail(builder.mixture.max_history))
        elif len(part.numbers) > 1:
            piece, _ = builder.fields.listed(Ragged.from_lists([part.numbers]))
        else:
            piece = builder.fields.table(part.kind).take(np.array(part.numbers))
        pieces.append(piece)
    prompts = builder.assemble(template, record, pieces, ages)
    if (length := prompts["inputs"].lengths[0]) > builder.longest_prompt:
        raise P5Error(f"The question has {length:,} tokens; the most is {builder.longest_prompt:,}.")
    return prompts


def _answer(builder: ExampleBuilder, template: Template, text: str) -> list[int]:
    fields = builder.fields
    if Rating.takes(template) and re.fullmatch(r"-?\d+(\.\d*)?", text.strip()):
        scale, field = builder.vocabulary.scale, template.target_fields[0]
        scale.check(float(text))
        place = scale.nearest(np.array([float(text)]), fields.is_noisy(field))[0]
        return [*fields.table(field).row(place).tolist(), EOS]
    if not AllItems.takes(template):
        return [*fields.encode([text]).tolist()[0], EOS]
    if (item := first_known(builder, "item", [text.strip(), text.strip().removeprefix("item_")])) is None:
        raise P5Error(f"The run's data has no item {text!r}.")
    return [*fields.table(template.target_fields[0]).row(item).tolist(), EOS]
