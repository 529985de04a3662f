"""The trained prompt that a free question is most like. A question that none of them fits is refused."""

from p5_jax.answers.all_items import AllItems
from p5_jax.answers.choice import Choice
from p5_jax.answers.rating import Rating
from p5_jax.errors import P5Error
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.templates import Template, needs_item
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
    wants_items = AllItems.takes(likeliest) if likeliest else not asked.isdisjoint(stems(_WANTING))
    if wants_items and description.unknown and not (chosen and description.keywords):
        raise P5Error(f"No item has {description.unknown[0]!r} in its title, brand or categories.")
    if chosen:
        return _best_of_kind(builder, question, chosen)
    if nearest:
        lacking = _lacks(question, description, nearest)
        raise P5Error(f"That is most like prompt {nearest.id}, which needs {lacking}.")
    if wants_items and not takes_requests:
        raise P5Error("This run cannot find items by a description: it learnt no request prompts.")
    raise P5Error(_REFUSAL.format(families=", ".join(mixture.rates)))


def asked_about(question: Question, template: Template) -> Mention | None:
    """The candidates, or the item that is asked about: the last list that looks like them."""
    if "candidates" in template.input_fields:
        return max(question.lists[::-1], key=lambda one: one.offered, default=None)
    if needs_item(template.input_fields):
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
        if AllItems.takes(template):
            return _mostly(of_items, known | like)
        if Rating.takes(template) and telling.isdisjoint(wording.own[template]):
            return False
        return _mostly(of_explanation if template.answer_field == "explanation" else telling, known)

    return [
        template
        for template in wording.own
        if (Choice.takes(template) or not question.wants_yes_or_no)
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
        return accounted + len(described) + int(for_someone) > unaccounted
    # Nearly any word is in some title, so those alone are no sign of a request.
    return not unaccounted and (accounted > 0 or builder.constants["noun"] in description.other_words)


def _lacks(question: Question, description: Description, template: Template) -> str:
    """What the question must have for the template to read all of it, or nothing."""
    fields, asked = template.input_fields, asked_about(question, template)
    if "review" in fields:
        return "" if question.review else "a review, after a colon"
    if "candidates" in fields and not (asked and len(asked.numbers) > 1):
        return "two or more items to choose from"
    if needs_item(template.input_fields) and not (asked and len(asked.numbers) == 1):
        return "one item, as item_ID or by its title"
    if template.asks_next_item and (description.keywords or description.without):
        return "a question that does not describe the item"
    lists_history = any(one is not asked for one in question.lists)
    has_history = lists_history or question.user is not None
    if not has_history and ("history" in fields or Choice.takes(template)):
        return "a user, as user_ID, or the items that they have had"
    if "history" not in fields and (lists_history or (template.request_field and has_history)):
        return "a question with fewer items"
    return ""


def _best_of_kind(builder: ExampleBuilder, question: Question, template: Template) -> Template:
    """However an explanation is asked for, the prompt that reads evidence writes the best one."""
    if template.family != "explanation" and template.answer_field != "explanation":
        return template
    stated = {"rating": question.rating(), "feature": question.feature()}
    given = {name for name, value in stated.items() if value is not None}
    return builder.mixture.best_prompt(["explanation"], {"item", *given}) or template
