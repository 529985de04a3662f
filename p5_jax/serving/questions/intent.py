"""The trained prompt that a free question is most like. A question that none of them fits is refused."""

from p5_jax.errors import P5Error
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.templates import ITEM_FIELDS, Answer, Template
from p5_jax.serving.questions.description import Description, describe
from p5_jax.serving.questions.question import Mention, Question
from p5_jax.serving.questions.wording import stems, wording_of

_WANTING = ("want", "recommend")
_REFUSAL = (
    "That is like no prompt that this run learnt. It answers {families} questions, which `p5 inspect` has "
    "samples of. --prompt makes it read a question as the prompt that you name."
)


def nearest_template(builder: ExampleBuilder, question: Question) -> Template:
    """Of the prompts that account for most of its words, the one that shares the most, and the rarest."""
    mixture, wording = builder.mixture, wording_of(builder)
    takes_requests = any(template.request_field for template in mixture.trained.values())
    description = describe(builder, question) if takes_requests else Description()
    asked, telling = stems(question.words), wording.telling(question.words)
    understood = _understood(builder, question, description)
    understood.sort(key=lambda t: (len(telling & wording.own[t]), wording.overlap(t, asked)), reverse=True)

    nearest = understood[0] if understood else None
    if nearest and nearest in wording.unlearnt:
        raise P5Error(f"This run learnt no {nearest.family} prompts: {mixture.unsupported[nearest.id]}.")
    able = (t for t in understood if t not in wording.unlearnt and not _lacks(question, description, t))
    chosen = next(able, None)
    likeliest = chosen or nearest
    wants_items = likeliest.answer is Answer.ITEM if likeliest else not asked.isdisjoint(stems(_WANTING))
    if wants_items and description.unknown and not (chosen and description.keywords):
        raise P5Error(f"No item has {description.unknown[0]!r} in its title, brand or categories.")
    if chosen:
        return _best_of_kind(builder, question, chosen)
    if nearest:
        raise P5Error(
            f"That is most like prompt {nearest.id}, which needs {_lacks(question, description, nearest)}."
        )
    if wants_items and not takes_requests:
        raise P5Error("This run cannot find items by a description: it learnt no request prompts.")
    raise P5Error(_REFUSAL.format(families=", ".join(mixture.rates)))


def asked_about(question: Question, template: Template) -> Mention | None:
    """The candidates, or the item that is asked about: the last list that looks like them."""
    if "candidates" in template.input_fields:
        return max(question.lists[::-1], key=lambda one: one.offered, default=None)
    if _shows_item(template):
        return max(question.lists[::-1], key=lambda one: len(one.numbers) == 1, default=None)
    return None


def _understood(builder: ExampleBuilder, question: Question, description: Description) -> list[Template]:
    """The templates whose kin know more of the question's telling words than they do not know."""
    wording = wording_of(builder)
    telling = wording.telling(question.words)
    of_items, like = telling - stems(["give"]), stems(["like"])
    of_explanation = telling - stems(["like", "dislike", *_WANTING, question.feature() or ""])

    def understands(template: Template) -> bool:
        known = wording.of_kin[template]
        if template.request_field:
            return _is_request(builder, question, description, known | like)
        if template.answer is Answer.ITEM:
            return _mostly(of_items, known | like)
        if template.answer is Answer.RATING and telling.isdisjoint(wording.own[template]):
            return False
        return _mostly(of_explanation if template.answer_field == "explanation" else telling, known)

    return [
        template
        for template in wording.own
        if (template.answer is Answer.CHOICE or not question.wants_yes_or_no)
        and ("review" in template.input_fields or not question.review)
        and understands(template)
    ]


def _mostly(asked: set[str], known: set[str]) -> bool:
    return len(asked & known) > len(asked - known)


def _is_request(
    builder: ExampleBuilder, question: Question, description: Description, known: set[str]
) -> bool:
    if not (described := description.keywords + description.without):
        return False
    others = wording_of(builder).telling(description.other_words) - stems(["give"])
    accounted, unaccounted = len(others & known), len(others - known)
    for_someone = question.user is not None or bool(question.lists)
    if for_someone or builder.sampler.keywords.is_category[described].any():
        return accounted + len(described) + for_someone > unaccounted
    # Nearly any word is in some title, so those alone are no sign of a request.
    return not unaccounted and (accounted > 0 or builder.constants["noun"] in description.other_words)


def _lacks(question: Question, description: Description, template: Template) -> str:
    """What the question must have for the template to read all of it, or nothing."""
    fields, lists, asked = template.input_fields, len(question.lists), asked_about(question, template)
    if "review" in fields:
        return "" if question.review else "a review, after a colon"
    if "candidates" in fields and not (asked and len(asked.numbers) > 1):
        return "two or more items to choose from"
    if _shows_item(template) and not (asked and len(asked.numbers) == 1):
        return "one item, as item_ID or by its title"
    if template.ranks_all_items and (description.keywords or description.without):
        return "a question that does not describe the item"
    has_history = lists > bool(asked) or question.user is not None
    if not has_history and ("history" in fields or template.answer is Answer.CHOICE):
        return "a user, as user_ID, or the items that they have had"
    if "history" not in fields and (lists > bool(asked) or (template.request_field and has_history)):
        return "a question with fewer items"
    return ""


def _best_of_kind(builder: ExampleBuilder, question: Question, template: Template) -> Template:
    """However an explanation is asked for, the prompt that reads evidence writes the best one."""
    if template.family != "explanation" and template.answer_field != "explanation":
        return template
    given = {
        name for name, x in (("rating", question.rating()), ("feature", question.feature())) if x is not None
    }
    return builder.mixture.best_prompt("explanation", {"item", *given}) or template


def _shows_item(template: Template) -> bool:
    return template.reads_evidence or not template.input_fields.isdisjoint(ITEM_FIELDS)
