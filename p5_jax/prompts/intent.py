"""The trained prompt that a free question is most like. A question that none of them fits is refused."""

import collections
import math
import weakref
from collections.abc import Iterable

from p5_jax.errors import P5Error
from p5_jax.prompts.description import Description, describe
from p5_jax.prompts.english import FILLERS, FUNCTION_WORDS, SYNONYMS, plain_words
from p5_jax.prompts.fill import Prompter
from p5_jax.prompts.question import Mention, Question
from p5_jax.prompts.templates import ITEM_FIELDS, Answer, Template

_UNLEARNT = 1.5  # how much likelier a family that the run lacks must be, to be taken for what was meant
_SHARED_WORDING = (Answer.ITEM, Answer.RATING)
_WANTING = ("want", "recommend")
_REFUSAL = (
    "That is like no prompt that this run learnt. It answers {families} questions, which `p5 inspect` has "
    "samples of. --prompt makes it read a question as the prompt that you name."
)


class _Wordings:
    """The stems of the prompts that a run learnt, and of the families that its data could not train."""

    def __init__(self, prompter: Prompter) -> None:
        plan = prompter.plan
        unfilled = (prompter.templates[prompt] for prompt in plan.unsupported)
        self.unlearnt = [t for t in unfilled if not t.held_out and t.family not in plan.rates]
        # "Rate and then explain" would draw questions about ratings.
        templates = [
            t for t in (*plan.trained.values(), *self.unlearnt) if t.answer_field or t.family != "explanation"
        ]
        self.own = {template: _stems(plain_words(prompter.own_words(template))) for template in templates}
        counts = collections.Counter(stem for own in self.own.values() for stem in own)
        self._weights = {stem: math.log(1 + len(templates) / count) for stem, count in counts.items()}
        # Those of its family and, for a prompt that asks for items or a rating, of all others that do.
        self.kin = {
            template: set[str]().union(
                *(
                    own
                    for t, own in self.own.items()
                    if t.family == template.family or t.answer is template.answer in _SHARED_WORDING
                )
            )
            for template in templates
        }

    def overlap(self, template: Template, stems: set[str]) -> float:
        """Rare stems weigh more."""
        shared, own = (
            sum(map(self._weights.__getitem__, x)) for x in (stems & self.own[template], self.own[template])
        )
        return shared / (own or 1) ** 0.5 / (_UNLEARNT if template in self.unlearnt else 1)


_wordings: weakref.WeakKeyDictionary[Prompter, _Wordings] = weakref.WeakKeyDictionary()


def nearest_template(prompter: Prompter, question: Question) -> Template:
    """Of the prompts that account for most of its words, the one that shares the most, and the rarest."""
    if prompter not in _wordings:
        _wordings[prompter] = _Wordings(prompter)
    plan, wordings = prompter.plan, _wordings[prompter]
    takes_requests = any(template.request_field for template in plan.trained.values())
    description = describe(prompter, question) if takes_requests else Description()
    asked, telling = _stems(question.words), _telling(prompter, question.words)
    understood = _understood(prompter, question, description, wordings)
    understood.sort(key=lambda t: (len(telling & wordings.own[t]), wordings.overlap(t, asked)), reverse=True)

    nearest = understood[0] if understood else None
    if nearest and nearest in wordings.unlearnt:
        raise P5Error(f"This run learnt no {nearest.family} prompts: {plan.unsupported[nearest.id]}.")
    able = (t for t in understood if t not in wordings.unlearnt and not _lacks(question, description, t))
    chosen = next(able, None)
    likeliest = chosen or nearest
    wants_items = likeliest.answer is Answer.ITEM if likeliest else not asked.isdisjoint(_stems(_WANTING))
    if wants_items and description.unknown and not (chosen and description.keywords):
        raise P5Error(f"No item has {description.unknown[0]!r} in its title, brand or categories.")
    if chosen:
        return _best_of_kind(prompter, question, chosen)
    if nearest:
        raise P5Error(
            f"That is most like prompt {nearest.id}, which needs {_lacks(question, description, nearest)}."
        )
    if wants_items and not takes_requests:
        raise P5Error("This run cannot find items by a description: it learnt no request prompts.")
    raise P5Error(_REFUSAL.format(families=", ".join(plan.rates)))


def asked_about(question: Question, template: Template) -> Mention | None:
    """The candidates, or the item that is asked about: the last list that looks like them."""
    if "candidates" in template.input_fields:
        return max(question.lists[::-1], key=lambda one: one.offered, default=None)
    if _shows_item(template):
        return max(question.lists[::-1], key=lambda one: len(one.numbers) == 1, default=None)
    return None


def _understood(
    prompter: Prompter, question: Question, description: Description, wordings: _Wordings
) -> list[Template]:
    """The templates whose kin know more of the question's telling words than they do not know."""
    telling = _telling(prompter, question.words)
    of_items, like = telling - _stems(["give"]), _stems(["like"])
    of_explanation = telling - _stems(["like", "dislike", *_WANTING, question.feature() or ""])

    def understands(template: Template) -> bool:
        known = wordings.kin[template]
        if template.request_field:
            return _is_request(prompter, question, description, known | like)
        if template.answer is Answer.ITEM:
            return _mostly(of_items, known | like)
        if template.answer is Answer.RATING and telling.isdisjoint(wordings.own[template]):
            return False
        return _mostly(of_explanation if template.answer_field == "explanation" else telling, known)

    return [
        template
        for template in wordings.own
        if (template.answer is Answer.CHOICE or not question.wants_yes_or_no)
        and ("review" in template.input_fields or not question.review)
        and understands(template)
    ]


def _mostly(stems: set[str], known: set[str]) -> bool:
    return len(stems & known) > len(stems - known)


def _is_request(prompter: Prompter, question: Question, description: Description, known: set[str]) -> bool:
    if not (described := description.keywords + description.without):
        return False
    others = _telling(prompter, description.other_words) - _stems(["give"])
    accounted, unaccounted = len(others & known), len(others - known)
    for_someone = question.user is not None or bool(question.lists)
    if for_someone or prompter.sampler.keywords.is_category[described].any():
        return accounted + len(described) + for_someone > unaccounted
    # Nearly any word is in some title, so those alone are no sign of a request.
    return not unaccounted and (accounted > 0 or prompter.constants["noun"] in description.other_words)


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


def _telling(prompter: Prompter, words: Iterable[str]) -> set[str]:
    """The stems of the words that say what is asked."""
    plain = FUNCTION_WORDS | FILLERS | {prompter.constants["noun"], prompter.constants["nouns"]}
    return _stems(word for word in words if word in SYNONYMS or word not in plain)


def _stems(words: Iterable[str]) -> set[str]:
    """A word that the prompts lack stands for the one that they have."""
    meant = (SYNONYMS.get(word, word) for word in words if not word.isdigit())
    return {word.removesuffix("ing").removesuffix("s").removesuffix("e")[:5] for word in meant}
