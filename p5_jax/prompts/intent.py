"""The trained prompt that a free question is most like. A question that none of them fits is refused."""

import collections
import math
from collections.abc import Iterable

from p5_jax.errors import P5Error
from p5_jax.prompts.english import FILLERS, FUNCTION_WORDS, SYNONYMS, plain_words
from p5_jax.prompts.fill import Prompter
from p5_jax.prompts.question import Description, Mention, Question
from p5_jax.prompts.templates import ITEM_FIELDS, Answer, Template

_UNLEARNT = 1.5  # how much likelier a family that the run lacks must be, to be taken for what was meant
_SHARED_WORDING = (Answer.ITEM, Answer.RATING)
_WANTING = ("want", "recommend")
_REFUSAL = (
    "That is like no prompt that this run learnt. It answers {families} questions, which `p5 inspect` has "
    "samples of. --prompt makes it read a question as the prompt that you name."
)


def nearest_template(prompter: Prompter, question: Question) -> Template:
    """By shared word stems, rare ones weighing more, among the prompts that account for most of its words."""
    plan = prompter.plan
    unlearnt = [t for t in map(prompter.templates.get, plan.unsupported) if t and not t.held_out]
    unlearnt = [template for template in unlearnt if template.family not in plan.rates]
    stems = {t: _stems(plain_words(prompter.own_words(t))) for t in (*plan.trained.values(), *unlearnt)}
    counts = collections.Counter(stem for own in stems.values() for stem in own)
    takes_requests = any(template.request_field for template in plan.trained.values())
    description = question.description() if takes_requests else Description(other_words=question.words)
    asked = _stems(question.words)

    def likeness(template: Template) -> float:
        shared, own = (
            sum(math.log(1 + len(stems) / counts[stem]) for stem in some)
            for some in (asked & stems[template], stems[template])
        )
        return shared / (own or 1) ** 0.5 / (_UNLEARNT if template in unlearnt else 1)

    understood = [t for t in stems if _accounts_for(prompter, question, description, t, stems)]
    understood.sort(key=likeness, reverse=True)
    for template in understood:
        if template in unlearnt and template is understood[0]:
            raise P5Error(f"This run learnt no {template.family} prompts: {plan.unsupported[template.id]}.")
        if template not in unlearnt and not _lacks(question, description, template):
            if template.answer is Answer.ITEM and description.unknown and not description.keywords:
                break
            return _best_of_kind(prompter, question, template)
    wants_items = (
        understood[0].answer is Answer.ITEM if understood else not asked.isdisjoint(_stems(_WANTING))
    )
    if description.unknown and wants_items:
        raise P5Error(f"No item has {description.unknown[0]!r} in its title, brand or categories.")
    if understood and (lacking := _lacks(question, description, understood[0])):
        raise P5Error(f"That is most like prompt {understood[0].id}, which needs {lacking}.")
    raise P5Error(_REFUSAL.format(families=", ".join(plan.rates)))


def asked_about(question: Question, template: Template) -> Mention | None:
    """The candidates, or the item that is asked about: the last list that looks like them."""
    if "candidates" in template.input_fields:
        return max(question.lists[::-1], key=lambda one: one.offered, default=None)
    if _shows_item(template):
        return max(question.lists[::-1], key=lambda one: len(one.numbers) == 1, default=None)
    return None


def _accounts_for(
    prompter: Prompter,
    question: Question,
    description: Description,
    template: Template,
    stems: dict[Template, set[str]],
) -> bool:
    """Whether the template's kin know more of the question's telling words than they do not know.

    Its kin are its family and, for a prompt that asks for items or a rating, all others that do.
    """
    if question.wants_yes_or_no and template.answer is not Answer.CHOICE:
        return False
    if question.review and "review" not in template.input_fields:
        return False
    described = description.keywords + description.without
    if template.request_field and not described:
        return False
    if len(template.target_fields) > 1 and template.family == "explanation":
        return False  # "rate and then explain" would draw questions about ratings
    kin = [t for t in stems if t.family == template.family or t.answer is template.answer in _SHARED_WORDING]
    known = set[str]().union(*(stems[t] for t in kin))
    words = description.other_words if template.request_field else question.words
    if template.answer_field == "explanation" and "explanation" in prompter.data.columns:
        known |= _stems(["like", "dislike", question.feature() or ""])
    nouns = (prompter.constants["noun"], prompter.constants["nouns"])
    telling = _stems(w for w in words if w in SYNONYMS or w not in (*FUNCTION_WORDS, *FILLERS, *nouns))
    accounted = len(telling & known)
    if template.request_field:
        # Nearly any word is in some title, so those count only beside another sign of a request.
        sure = accounted or question.user is not None or not set(nouns).isdisjoint(words)
        accounted += sum(bool(sure or prompter.sampler.keywords.is_category[word]) for word in described)
    return accounted > len(telling - known)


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
    if not has_history and ("history" in fields or template.answer_field == "is_item"):
        return "a user, as user_ID, or the items that they have had"
    if "history" not in fields and (lists > bool(asked) or (template.request_field and has_history)):
        return "a question with fewer items"
    return ""


def _best_of_kind(prompter: Prompter, question: Question, template: Template) -> Template:
    """However an explanation is asked for, the prompt that reads evidence writes the best one."""
    if template.family != "explanation" and template.answer_field != "explanation":
        return template
    given = {
        name for name, x in (("rating", question.rating()), ("feature", question.feature())) if x is not None
    }
    return prompter.plan.best_prompt("explanation", {"item", *given}) or template


def _shows_item(template: Template) -> bool:
    return template.reads_evidence or not template.input_fields.isdisjoint(ITEM_FIELDS)


def _stems(words: Iterable[str]) -> set[str]:
    """A word that the prompts lack stands for the one that they have."""
    meant = (SYNONYMS.get(word, word) for word in words if not word.isdigit())
    return {word.removesuffix("ing").removesuffix("s").removesuffix("e")[:5] for word in meant}
